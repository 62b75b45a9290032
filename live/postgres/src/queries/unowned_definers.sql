SELECT oid::regprocedure FROM pg_proc
WHERE prosecdef AND proowner = current_database()::regrole AND pronamespace <> 'reparent_loading'::regnamespace
  AND oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'e')
  AND EXISTS (SELECT FROM pg_class WHERE relforcerowsecurity)
ORDER BY 1
