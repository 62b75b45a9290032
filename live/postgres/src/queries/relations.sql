SELECT c.oid, c.relname, format('%I.%I', n.nspname, c.relname), c.relkind,
  concat_ws(' ',
    (SELECT string_agg(inhrelid::text, ' ') FROM pg_inherits WHERE inhparent = c.oid),
    (SELECT string_agg(d.objid::text, ' ') FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid
      WHERE d.refclassid = 'pg_class'::regclass AND d.classid = 'pg_class'::regclass
        AND (d.refobjid = c.oid OR c.relispartition AND d.refobjid IN (SELECT pg_partition_ancestors(c.oid)))),
    (SELECT string_agg(d.refobjid::text, ' ') FROM pg_attrdef a
      JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
      JOIN pg_sequence s ON s.seqrelid = d.refobjid WHERE a.adrelid = c.oid)),
  concat_ws('; ',
    CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
    (SELECT string_agg(concat_ws('; ', pg_get_expr(polqual, c.oid), pg_get_expr(polwithcheck, c.oid)), '; ')
      FROM pg_policy WHERE polrelid = c.oid),
    (SELECT string_agg(pg_get_triggerdef(oid), '; ') FROM pg_trigger WHERE tgrelid = c.oid AND c.relkind = 'v')),
  concat_ws('; ',
    (SELECT string_agg(pg_get_triggerdef(oid), '; ') FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
    (SELECT string_agg(pg_get_expr(adbin, c.oid), '; ') FROM pg_attrdef WHERE adrelid = c.oid),
    (SELECT string_agg(pg_get_constraintdef(oid), '; ') FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c'),
    (SELECT string_agg(pg_get_ruledef(oid), '; ') FROM pg_rewrite WHERE ev_class = c.oid)),
  c.relrowsecurity AND NOT c.relforcerowsecurity,
  EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND NOT indimmediate),
  c.relispopulated, EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisexclusion AND NOT indimmediate),
  EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate AND (indnkeyatts > 1 OR NOT indisprimary)),
  c.relrowsecurity,
  EXISTS (SELECT FROM pg_constraint JOIN pg_index ON indrelid = conrelid
    WHERE conrelid = c.oid AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
      AND indkey::int2[] && conkey AND NOT indkey::int2[] <@ conkey),
  (SELECT CASE WHEN count(attacl) = 0 THEN json_agg(attname ORDER BY attnum) END FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND c.relkind IN ('r', 'p')),
  CASE WHEN c.relkind = 'v' AND pg_relation_is_updatable(c.oid, false) = 0 THEN format('CREATE OR REPLACE VIEW %s %s AS',
    c.oid::regclass, 'WITH (' || array_to_string(c.reloptions, ', ') || ')') END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND c.relpersistence <> 't'
  AND n.nspname <> 'reparent_harness'
ORDER BY n.nspname, c.relname
