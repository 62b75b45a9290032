// Folders that can be moved, with Express and Knex.
const express = require("express");
const knex = require("knex")({ client: "pg", connection: process.env.DATABASE_URL });

const app = express().use(express.urlencoded());
app.post("/folders/:name/move", async (request, response) => {
  const [name, parent] = [request.params.name, request.body.parent];
  const status = await knex.transaction(async (transaction) => {
    if (request.query.lock) await transaction.raw("SELECT pg_advisory_xact_lock(1)");
    for (let above = parent; above; ) {
      if (above === name) return 409;
      above = (await transaction("page").where({ id: above }).first()).parent;
    }
    await transaction("page").where({ id: name }).update({ parent });
    return 204;
  });
  response.sendStatus(status);
});
app.post("/later/:name", (request, response) => {
  response.sendStatus(202);
  setTimeout(async () => {
    const { title } = await knex("page").where({ id: "r" }).first();
    await knex("page").where({ id: "r" }).update({ title: title + request.params.name });
  }, 5000);
});
app.post("/claim", async (request, response) => {
  response.sendStatus(202);
  if (await knex("page").where({ id: "c" }).first()) return;
  await knex("page").insert({ id: "c" }).catch(console.error);
});
app.post("/die", () => { console.log("out of luck"); process.exit(9); });
app.post("/hang", () => console.log("thinking"));
app.post("/refuse", async (request, response) => {
  await knex("page").first();
  response.sendStatus(409);
});
const seed = process.argv[2] && knex("page").insert({ id: "seed" }).onConflict("id").ignore();
Promise.resolve(seed).then(() => app.listen(process.env.PORT, "127.0.0.1"));
