-- What the session $pid waits for. One that waits for a row's locker holds a lock on that row's place meanwhile.
SELECT locktype, relation, format('(%s,%s)', page, tuple),
  CASE objsubid WHEN 1 THEN (classid::int8 << 32 | objid::int8)::text ELSE classid::int4 || ', ' || objid::int4 END
FROM pg_locks WHERE pid = $pid AND (NOT granted OR locktype = 'tuple')
ORDER BY locktype = 'tuple' DESC
