-- A backup has no unlogged rows, and its server would read settings that this one has not.
SELECT WHERE NOT EXISTS (SELECT FROM pg_class WHERE relpersistence = 'u')
  AND NOT EXISTS (SELECT FROM pg_file_settings WHERE sourcefile LIKE '%.auto.conf')
