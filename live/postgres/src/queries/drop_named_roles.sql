-- Drops each role that a check has made for its schema, unless a check still has it. The owner of
-- each check is a member of the roles that it has, and `loading.sql` takes the same row lock to join one.
DO $$ DECLARE named pg_authid; has_dropped boolean := true; BEGIN
  -- One of these roles may depend on another, as the grantor of its membership.
  WHILE has_dropped LOOP
    has_dropped := false;
    FOR named IN SELECT * FROM pg_authid
      WHERE shobj_description(oid, 'pg_authid') LIKE 'Made by reparent%' ORDER BY oid
    LOOP
      BEGIN
        PERFORM FROM pg_authid WHERE oid = named.oid FOR UPDATE;
        IF FOUND AND NOT EXISTS (SELECT FROM pg_auth_members JOIN pg_authid r ON r.oid = member
          WHERE roleid = named.oid AND rolname ~ '^reparent_[0-9a-f]{16}')
        THEN
          EXECUTE format('DROP ROLE %I', named.rolname);
          has_dropped := true;
        END IF;
      -- A check that is still loading has granted it something, and will drop it.
      EXCEPTION WHEN dependent_objects_still_exist THEN
      END;
    END LOOP;
  END LOOP;
END $$
