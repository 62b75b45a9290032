-- What a schema may ask a superuser to do for it. These functions exist only while it loads. Each
-- checks its own arguments, so the limit holds whatever text the schema sends.
CREATE SCHEMA reparent_loading;
GRANT USAGE ON SCHEMA reparent_loading TO PUBLIC;

-- A role that a check has made says so in its comment. Checks that run at once share it. On a
-- throwaway server, every role but the first superuser is the scenario's.
CREATE FUNCTION reparent_loading.is_ours(role oid) RETURNS boolean LANGUAGE sql SET search_path = pg_catalog AS $$
  SELECT role >= 16384 AND pg_get_userbyid(role) !~ '^reparent_[0-9a-f]{16}'
    AND (NOT $is_given OR coalesce(shobj_description(role, 'pg_authid'), '') LIKE 'Made by reparent%')
$$;

-- Makes the role if it is missing, and lets the owner take it on. False if it is the server's own.
CREATE FUNCTION reparent_loading.join_role(role name) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET lock_timeout = 0 AS $$
DECLARE found_role oid;
BEGIN
  LOOP
    SELECT oid INTO found_role FROM pg_authid WHERE rolname = role;
    IF NOT FOUND THEN
      BEGIN
        EXECUTE format('CREATE ROLE %1$I; COMMENT ON ROLE %1$I IS ''Made by reparent''', role);
      -- Another check has just made it.
      EXCEPTION WHEN duplicate_object OR unique_violation THEN
      END;
    ELSIF reparent_loading.is_ours(found_role) THEN
      PERFORM FROM pg_authid WHERE oid = found_role FOR UPDATE;
      EXIT WHEN FOUND;
    ELSIF EXISTS (SELECT FROM pg_authid WHERE oid = found_role) THEN
      RETURN false;
    END IF;
  END LOOP;
  IF NOT EXISTS (SELECT FROM pg_auth_members WHERE roleid = found_role AND member = current_database()::regrole) THEN
    BEGIN
      EXECUTE format('GRANT %I TO %I WITH ADMIN OPTION', role, current_database());
    -- The schema has made it a member of the owner.
    EXCEPTION WHEN invalid_grant_operation THEN
    END;
  END IF;
  RETURN true;
END $$;

-- A shared role that is more than a name can serve only checks of one schema. Its comment says which.
CREATE FUNCTION reparent_loading.refuse_clash() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
  owner oid := current_database()::regrole;
  schema text := shobj_description(owner, 'pg_authid');
  role pg_authid;
BEGIN
  FOR role IN SELECT * FROM pg_authid r
    WHERE $is_given AND oid IN (SELECT roleid FROM pg_auth_members WHERE member = owner)
      AND (rolbypassrls OR NOT rolinherit OR oid IN (SELECT member FROM pg_auth_members))
    ORDER BY oid FOR UPDATE
  LOOP
    IF shobj_description(role.oid, 'pg_authid') NOT IN ('Made by reparent', 'Made by reparent for ' || schema)
      OR EXISTS (SELECT FROM pg_auth_members JOIN pg_database ON datdba = member
        WHERE roleid = role.oid AND shobj_description(member, 'pg_authid') <> schema)
    THEN
      RAISE insufficient_privilege USING MESSAGE = format('a check of another schema is using the role %I', role.rolname);
    END IF;
    EXECUTE format('COMMENT ON ROLE %I IS %L', role.rolname, 'Made by reparent for ' || schema);
  END LOOP;
END $$;

-- CREATE ROLE, ALTER ROLE or DROP ROLE, with only the attributes that matter inside a database.
CREATE FUNCTION reparent_loading.define_role(verb text, role name, attributes text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET lock_timeout = 0 AS $$ BEGIN
  IF attributes !~ '^( (no)?(inherit|bypassrls))*$' THEN
    RAISE insufficient_privilege USING MESSAGE = format('the role %I would be%s', role, attributes);
  ELSIF reparent_loading.join_role(role) THEN
    EXECUTE format('ALTER ROLE %I NOLOGIN %s', role, attributes);
    PERFORM reparent_loading.refuse_clash();
  ELSE
    RAISE USING MESSAGE = format('the server has a role %I of its own', role),
      ERRCODE = CASE verb WHEN 'create' THEN 'duplicate_object' ELSE 'insufficient_privilege' END;
  END IF;
END $$;

-- ALTER DATABASE … SET or ALTER ROLE … SET, for this database alone.
CREATE FUNCTION reparent_loading.set_parameter(role name, parameter text, value text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET standard_conforming_strings = on AS $$ BEGIN
  IF value !~ '^(''[^'']*''|"[^"]*"|[\w.,+ ]|-\d)+$' OR value ~* '(^|\W)e''' OR NOT coalesce(
    (SELECT context = 'user' FROM pg_settings WHERE lower(name) = lower(parameter)), parameter LIKE '%.%' OR parameter = 'role')
  THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied to set parameter "%s"', parameter);
  ELSIF role IS NULL THEN
    EXECUTE format('ALTER DATABASE %I SET %I TO %s', current_database(), parameter, value);
  ELSIF role = current_database() OR reparent_loading.join_role(role) THEN
    EXECUTE format('ALTER ROLE %I IN DATABASE %I SET %I TO %s', role, current_database(), parameter, value);
  ELSE
    RAISE insufficient_privilege USING MESSAGE = format('the server has a role %I of its own', role);
  END IF;
END $$;

-- Whether the role can be made the owner of an object. A new owner must be able to create it.
CREATE FUNCTION reparent_loading.prepare_owner(role name) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET session_replication_role = replica AS $$ BEGIN
  IF NOT reparent_loading.join_role(role) THEN RETURN false; END IF;
  EXECUTE (SELECT format('GRANT CREATE ON SCHEMA %s TO %I', string_agg(quote_ident(nspname), ', '), role)
    FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$');
  RETURN true;
END $$;

-- One statement about an extension or an event trigger. Their grammar has no expression, and the
-- scenario's event triggers do not fire here, so none of its code runs as the superuser.
CREATE FUNCTION reparent_loading.run(statement text, caller_path text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET session_replication_role = replica AS $$
DECLARE link regprocedure;
BEGIN
  IF statement !~* '^((create|alter|drop) extension|(create|drop) event trigger) [^;]*$|^alter event trigger \S+ (en|dis)able$' THEN
    RAISE insufficient_privilege USING MESSAGE = 'only a superuser may run ' || statement;
  END IF;
  PERFORM set_config('search_path', caller_path, true);
  EXECUTE statement;
  SET LOCAL search_path = pg_catalog;
  -- dblink would reach the server's other databases.
  FOR link IN SELECT oid FROM pg_proc WHERE $is_given AND probin LIKE '%dblink' LOOP
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', link);
  END LOOP;
END $$;
