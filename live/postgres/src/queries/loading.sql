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
    WHERE $is_given AND reparent_loading.is_ours(oid) AND oid IN (SELECT roleid FROM pg_auth_members WHERE member = owner)
      AND (rolbypassrls OR NOT rolinherit OR oid IN (SELECT member FROM pg_auth_members))
    ORDER BY oid FOR UPDATE
  LOOP
    IF shobj_description(role.oid, 'pg_authid') NOT IN ('Made by reparent', 'Made by reparent for ' || schema)
      OR EXISTS (SELECT FROM pg_auth_members JOIN pg_database ON datdba = member
        WHERE roleid = role.oid AND shobj_description(member, 'pg_authid') <> schema)
    THEN
      RAISE insufficient_privilege USING MESSAGE = format('a check of another schema is using the role %I', role.rolname);
    END IF;
    CONTINUE WHEN shobj_description(role.oid, 'pg_authid') <> 'Made by reparent';
    EXECUTE format('COMMENT ON ROLE %I IS %L', role.rolname, 'Made by reparent for ' || schema);
  END LOOP;
END $$;

-- CREATE ROLE or ALTER ROLE, with only the attributes that matter inside a database.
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

-- DROP ROLE. One that only other checks have made is not there for this one.
CREATE FUNCTION reparent_loading.drop_role(role name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET lock_timeout = 0 AS $$
DECLARE
  dropped oid := to_regrole(quote_ident(role));
  owners name[];
BEGIN
  IF NOT reparent_loading.is_ours(dropped) THEN
    RAISE insufficient_privilege USING MESSAGE = format('the server has a role %I of its own', role);
  END IF;
  PERFORM FROM pg_authid WHERE oid = dropped FOR UPDATE;
  owners := ARRAY(SELECT DISTINCT rolname FROM pg_auth_members JOIN pg_authid r ON r.oid = member
    WHERE roleid = dropped AND rolname ~ '^reparent_[0-9a-f]{16}$');
  IF owners = ARRAY[current_database()] THEN
    EXECUTE format('DROP ROLE %I', role);
    DELETE FROM reparent_loading.setting WHERE setting.role = drop_role.role;
  ELSIF current_database() = ANY (owners) THEN
    RAISE insufficient_privilege USING MESSAGE = format('another check is using the role %I', role);
  END IF;
END $$;

-- ALTER DATABASE … SET or ALTER ROLE … SET, for this database alone. A setting that the schema has
-- made for every database must still yield to one that it has made for its own.
CREATE TABLE reparent_loading.setting (role name, parameter text);
CREATE FUNCTION reparent_loading.set_parameter(role name, is_general boolean, parameter text, value text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog SET standard_conforming_strings = on AS $$ BEGIN
  IF value !~ '^(''[^'']*''|"[^"]*"|[\w.,+ ]|-\d)+$' OR value ~* '(^|\W)e''' OR NOT coalesce(
    (SELECT context = 'user' FROM pg_settings WHERE lower(name) = lower(parameter)), parameter LIKE '%.%' OR parameter = 'role')
  THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied to set parameter "%s"', parameter);
  END IF;
  IF NOT is_general THEN
    INSERT INTO reparent_loading.setting VALUES (role, lower(parameter));
  ELSIF EXISTS (SELECT FROM reparent_loading.setting s
    WHERE s.role IS NOT DISTINCT FROM set_parameter.role AND s.parameter = lower(set_parameter.parameter))
  THEN
    RETURN;
  END IF;
  IF role IS NULL THEN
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
  IF role <> current_database() || '_unbound' AND (role = 'postgres' OR NOT reparent_loading.join_role(role)) THEN
    RETURN false;
  END IF;
  EXECUTE (SELECT format('GRANT CREATE ON SCHEMA %s TO %I', string_agg(quote_ident(nspname), ', '), role)
    FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$');
  EXECUTE format('GRANT CREATE ON DATABASE %I TO %I', current_database(), role);
  RETURN true;
END $$;

-- Whether a function or a view of this owner would see every row. It then gets the owner that stands
-- for all such roles. A dump takes `postgres` for a superuser, whether this server has it or not.
CREATE FUNCTION reparent_loading.is_unbound(role name) RETURNS boolean LANGUAGE sql SET search_path = pg_catalog AS $$
  SELECT role = 'postgres' OR EXISTS (SELECT FROM pg_roles WHERE rolname = role AND (rolsuper OR rolbypassrls))
$$;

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
