WITH RECURSIVE
  locks AS MATERIALIZED (
    SELECT pid, granted, (locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid)::text AS object
    FROM pg_locks WHERE pid IN ($pids)),
  waits AS (
    SELECT w.pid AS waiter, h.pid AS holder FROM locks w JOIN locks h USING (object)
    WHERE NOT w.granted AND h.granted AND h.pid = ANY (pg_blocking_pids(w.pid))),
  reaches AS (
    SELECT * FROM waits UNION SELECT r.waiter, w.holder FROM reaches r JOIN waits w ON w.waiter = r.holder)
SELECT FROM reaches WHERE waiter = holder
