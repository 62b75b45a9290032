// `clocks.cjs NAME`: stores a time and random values, and gives each statement a second.
const { randomUUID } = require("node:crypto");

async function main(name) {
  const client = new (require("pg").Client)({ query_timeout: 1000 });
  await client.connect();
  await client.query("SELECT FROM note");
  await new Promise((resolve) => setTimeout(resolve, 20));
  const value = JSON.stringify([randomUUID(), Math.random(), new Date()]);
  await client.query("INSERT INTO note VALUES ($1, $2)", [name, value]);
  await client.end();
}

main(process.argv[2]);
