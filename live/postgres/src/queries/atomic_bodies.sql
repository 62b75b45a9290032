-- A body that is written as BEGIN ATOMIC or RETURN is stored parsed. As text, with the schema of each
-- name, it runs the same and can be given pauses.
SET search_path = pg_catalog;
UPDATE pg_proc SET prosqlbody = NULL,
  prosrc = regexp_replace(regexp_replace(pg_get_function_sqlbody(oid), '^BEGIN ATOMIC(.*)END$', '\1'), '^RETURN', 'SELECT')
WHERE oid >= 16384 AND prosqlbody IS NOT NULL;
RESET search_path;
