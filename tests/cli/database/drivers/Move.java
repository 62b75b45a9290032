import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.OffsetDateTime;
import java.util.Map;
import java.util.Random;
import java.util.UUID;

/** `Move NODE PARENT [--lock]`: a move through HikariCP, with its default settings. */
public class Move {
    static ResultSet run(Connection connection, String sql, Object... values) throws SQLException {
        PreparedStatement statement = connection.prepareStatement(sql);
        statement.setQueryTimeout(1);
        for (int index = 0; index < values.length; index++) {
            statement.setObject(index + 1, values[index]);
        }
        statement.execute();
        return statement.getResultSet();
    }

    public static void main(String[] arguments) throws Exception {
        Map<String, String> env = System.getenv();
        HikariConfig config = new HikariConfig();
        config.setJdbcUrl("jdbc:postgresql://%s:%s/%s".formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE")));
        config.setUsername(env.get("PGUSER"));
        config.setPassword(env.get("PGPASSWORD"));
        String node = arguments[0], parent = arguments[1];
        try (HikariDataSource pool = new HikariDataSource(config); Connection connection = pool.getConnection()) {
            connection.setAutoCommit(false);
            if (arguments.length > 2) {
                run(connection, "SELECT FROM pages WHERE id = 'r' FOR UPDATE");
            }
            ResultSet above = run(connection, "SELECT parent FROM pages WHERE id = ?", parent);
            if (above.next() && node.equals(above.getString(1))) {
                throw new IllegalArgumentException("that would be a cycle");
            }
            // This is long enough for the pool to fill itself from another thread.
            Thread.sleep(120);
            OffsetDateTime now = OffsetDateTime.now();
            run(connection, "UPDATE pages SET parent = ?, updated_at = ? WHERE id = ?", parent, now, node);
            String token = Long.toHexString(new Random().nextLong());
            run(connection, "INSERT INTO audits VALUES (?, ?, ?)", UUID.randomUUID(), token, now);
            connection.commit();
        }
    }
}
