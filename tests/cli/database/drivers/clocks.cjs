// `clocks.cjs HABIT NAME`: what applications do with time and randomness. A statement gets a second.
const { randomUUID } = require("node:crypto");

const COUNT = "INSERT INTO note SELECT '', count(*) FROM note";

const values = {
  async tag(client) {
    await client.query("SELECT FROM note");
    await new Promise((resolve) => setTimeout(resolve, 20));
    return JSON.stringify([randomUUID(), Math.random(), new Date()]);
  },
  // It reads the clock after it has sent a request, and before it waits for the reply.
  async stamp(client) {
    await client.query("SELECT 1");
    const reply = client.query("SELECT FROM note");
    for (const end = process.cpuUsage().user + 20000; process.cpuUsage().user < end; );
    const now = new Date();
    await reply;
    return now;
  },
  async together() {
    const pool = new (require("pg").Pool)();
    await Promise.all(["first", "second"].map((value) => pool.query("INSERT INTO note VALUES ('', $1)", [value])));
    return pool.end();
  },
  async count_together() {
    const pool = new (require("pg").Pool)();
    await Promise.all([1, 2].map(() => pool.query(COUNT)));
    return pool.end();
  },
  async count_under_lock() {
    const pool = new (require("pg").Pool)();
    const count = async () => {
      const client = await pool.connect();
      for (const sql of ["BEGIN", "SELECT pg_advisory_xact_lock(1)", COUNT, "COMMIT"]) await client.query(sql);
      client.release();
    };
    await Promise.all([count(), count(), count()]);
    return pool.end();
  },
  async in_turn() {
    const pool = new (require("pg").Pool)();
    for (const value of ["first", "second"]) await pool.query("INSERT INTO note VALUES ('', $1)", [value]);
    return pool.end();
  },
};

async function main(habit, name) {
  const client = new (require("pg").Client)({ query_timeout: 1000 });
  await client.connect();
  await client.query("INSERT INTO note VALUES ($1, $2)", [name, await values[habit](client)]);
  await client.end();
}

main(...process.argv.slice(2));
