// `timers.cjs HABIT SQL`: what applications do with timers while a query is under way.
const { Client, Pool } = require("pg");
const { setTimeout: sleep } = require("node:timers/promises");

function within(millis, query) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(reject, millis, new Error("too slow"));
    query.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

async function twiceAtMost(attempt) {
  await attempt().catch(() => sleep(200).then(attempt));
}

const habits = {
  async race_on_pool(sql) {
    const pool = new Pool();
    await twiceAtMost(() => within(2000, pool.query(sql)));
    await pool.end();
  },
  // It takes back a statement that it has given up, and leaves without a reply to that.
  async compensate(sql) {
    const pool = new Pool();
    await within(2000, pool.query(sql)).catch(async () => {
      await pool.query("DELETE FROM note; INSERT INTO note VALUES (NULL, 1)");
    });
    process.exit(0);
  },
  async query_timeout(sql) {
    const client = new Client({ query_timeout: 2000 });
    await client.connect();
    await twiceAtMost(() => client.query(sql));
    await client.end();
  },
  // It does not wait for the statement, whose connection may still be opening at the exit.
  async leave(sql) {
    const pool = new Pool();
    pool.query(sql);
    await pool.query("SELECT FROM note");
    process.exit(0);
  },
  async connect_timeout(sql) {
    for (const statement of ["SELECT FROM note", sql]) {
      const client = new Client({ connectionTimeoutMillis: 1000 });
      await client.connect();
      await client.query(statement);
      await client.end();
    }
  },
  // Either task may be the last to add each of two notes, though one is much the slower.
  async uneven(sql) {
    const pool = new Pool();
    const task = async (reads, value) => {
      for (let read = 0; read < reads; read++) await pool.query("SELECT FROM note");
      for (const id of [1, 2]) await pool.query(sql, [id, value]);
    };
    await Promise.all([task(3, 1), task(0, 2)]);
    await pool.end();
  },
  // It takes the reply that comes last for that of the last statement.
  async last_reply(sql) {
    const pool = new Pool();
    let last;
    await Promise.all([1, 2].map(async () => (last = (await pool.query(sql)).rows[0].value)));
    await pool.query("INSERT INTO note VALUES (NULL, $1)", [last + 1]);
    await pool.end();
  },
  // The second task begins 2 ms after the first, which is less than a query may take.
  async stagger(sql) {
    const pool = new Pool();
    await Promise.all([pool.query(sql), sleep(2).then(() => pool.query(sql))]);
    await pool.end();
  },
  async stagger_by_a_second(sql) {
    const pool = new Pool();
    await Promise.all([pool.query(sql), sleep(1000).then(() => pool.query(sql))]);
    await pool.end();
  },
  async heartbeat(sql) {
    const pool = new Pool();
    const timer = setInterval(() => pool.query("SELECT FROM note"), 50);
    await pool.query(sql);
    clearInterval(timer);
    await pool.end();
  },
};

habits[process.argv[2]](process.argv[3]);
