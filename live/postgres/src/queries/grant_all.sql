-- The owner is a member of the second role, so that gets nothing unless something runs as it.
DO $$ DECLARE
  name text;
  roles text := '$owner_controller' || CASE WHEN EXISTS (
    SELECT FROM pg_shdepend WHERE refobjid = '$owner_unbound'::regrole AND deptype = 'o') THEN ', $owner_unbound' ELSE '' END;
BEGIN
  FOR name IN SELECT quote_ident(nspname) FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$|^reparent_(loading|harness)$' LOOP
    EXECUTE format('GRANT USAGE ON SCHEMA %1$s TO %2$s; GRANT ALL ON ALL TABLES IN SCHEMA %1$s TO %2$s;
      GRANT ALL ON ALL SEQUENCES IN SCHEMA %1$s TO %2$s', name, roles);
  END LOOP;
  -- An extension's functions keep their limits, since some reach outside the database.
  FOR name IN SELECT oid::regprocedure FROM pg_proc WHERE proacl IS NOT NULL AND oid >= 16384
    AND oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'e')
  LOOP
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', name, roles);
  END LOOP;
END $$
