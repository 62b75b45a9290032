-- Old rows need not pass a constraint that is NOT VALID, or a check whose function reads other rows.
-- Each row has the statement that turns such constraints off, and the one that turns them on.
SELECT format('UPDATE pg_class SET relchecks = 0 WHERE oid = %s;', conrelid),
  format('UPDATE pg_class SET relchecks = %s WHERE oid = %s;', relchecks, conrelid)
FROM pg_class JOIN pg_constraint c ON conrelid = pg_class.oid AND contype = 'c'
WHERE conrelid = $oid AND conname <> '!pause'
  AND (NOT convalidated OR EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND refclassid = 'pg_proc'::regclass))
UNION
SELECT format(change, 'false'), format(change, 'true') FROM pg_constraint,
  format('UPDATE pg_attribute SET attnotnull = %%s WHERE attrelid = %s AND attnum = %s;', conrelid, conkey[1]) change
WHERE conrelid = $oid AND contype = 'n' AND NOT convalidated
UNION
-- A materialized view is refilled as a table.
SELECT format('UPDATE pg_class SET relkind = ''r'', relhasrules = false, relispopulated = true WHERE oid = %s;', oid),
  format('UPDATE pg_class SET relkind = ''m'', relhasrules = true, relispopulated = %L WHERE oid = %s;', relispopulated, oid)
FROM pg_class WHERE oid = $oid AND relkind = 'm'
