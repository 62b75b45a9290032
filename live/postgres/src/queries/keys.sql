-- Each column that is a unique key by itself, with the table and the column of each foreign key that refers to it.
SELECT indrelid, own.attname, conrelid, other.attname FROM pg_catalog.pg_index
  JOIN pg_catalog.pg_attribute own ON own.attrelid = indrelid AND own.attnum = indkey[0]
  LEFT JOIN pg_catalog.pg_constraint ON contype = 'f' AND confrelid = indrelid AND confkey = ARRAY[own.attnum]
  LEFT JOIN pg_catalog.pg_attribute other ON other.attrelid = conrelid AND other.attnum = conkey[1]
WHERE indisunique AND indnkeyatts = 1 AND indpred IS NULL AND indrelid >= 16384 ORDER BY 1, 2, 3, 4
