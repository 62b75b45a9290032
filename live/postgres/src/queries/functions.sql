-- The schema's own functions, and the built-in ones that may have effects or read a table.
SELECT p.proname, CASE WHEN p.oid >= 16384 THEN l.lanname ELSE 'internal' END, p.provolatile,
  p.proname ~ '_to_xml' OR p.proretset AND l.lanname = 'c',
  CASE WHEN p.oid >= 16384 AND l.lanname NOT IN ('c', 'internal') THEN p.prosrc END,
  CASE WHEN p.oid < 16384 THEN NULL
       ELSE concat_ws(E'\n; ', p.prosrc, pg_get_expr(p.proargdefaults, 0)) END,
  p.oid::regprocedure,
  l.lanname = 'sql' AND p.prokind = 'f' AND NOT p.prosecdef AND NOT p.proretset AND p.proconfig IS NULL
FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
WHERE (p.oid >= 16384 AND p.pronamespace <> 'pg_catalog'::regnamespace OR p.proname ~ '_to_xml'
    OR p.oid < 16384 AND p.provolatile = 'v' AND p.prorettype NOT IN ('internal'::regtype, 'tsm_handler'::regtype))
  AND p.pronamespace <> 'reparent_harness'::regnamespace AND p.prosrc NOT LIKE 'SELECT reparent\_harness.%'
ORDER BY p.oid
