-- For `replica/locks.rs`. A session's earlier transactions can still have predicate locks, so those are left
-- out. The size of a table could not be read while another holds an exclusive lock on it.
WITH locks AS MATERIALIZED (SELECT * FROM pg_lock_status())
SELECT pid, coalesce(indrelid, relation), relation, page FROM locks LEFT JOIN pg_index ON indexrelid = relation
WHERE mode = 'SIReadLock' AND tuple IS NULL AND virtualtransaction = ANY (ARRAY(SELECT virtualxid FROM locks))
  AND CASE WHEN page IS NOT NULL OR indrelid IS NOT NULL
      OR relation = ANY (ARRAY(SELECT relation FROM locks WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation')) THEN true
    ELSE pg_relation_size(relation) > current_setting('block_size')::int END
