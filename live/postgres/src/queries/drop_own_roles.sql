-- DROP OWNED takes back the memberships that a role has granted, which would keep it from being dropped.
DO $$ DECLARE own regrole; BEGIN
  FOR own IN SELECT oid FROM pg_roles WHERE rolname IN ('$owner', '$owner_actor', '$owner_controller', '$owner_unbound') LOOP
    EXECUTE format('DROP OWNED BY %1$s; DROP ROLE %1$s', own);
  END LOOP;
END $$
