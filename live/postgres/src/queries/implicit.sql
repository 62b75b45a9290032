SELECT concat_ws('; ',
    (SELECT string_agg(format('%I()', p.proname), '; ') FROM pg_proc p WHERE p.oid >= 16384 AND p.oid IN (
      SELECT oprcode::oid FROM pg_operator UNION ALL SELECT castfunc FROM pg_cast
      UNION ALL SELECT aggtransfn::oid FROM pg_aggregate UNION ALL SELECT aggfinalfn::oid FROM pg_aggregate)),
    (SELECT string_agg(typdefault, '; ') FROM pg_type WHERE oid >= 16384),
    (SELECT string_agg(pg_get_constraintdef(oid), '; ') FROM pg_constraint WHERE contypid >= 16384)),
  EXISTS (SELECT FROM pg_trigger WHERE tgdeferrable),
  EXISTS (SELECT FROM pg_attribute WHERE attrelid >= 16384 AND atttypmod BETWEEN 0 AND 2
    AND atttypid = ANY ('{timestamp,timestamptz,time,timetz}'::regtype[]))
