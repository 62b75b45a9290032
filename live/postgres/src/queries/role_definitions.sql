-- All that a scenario's own roles can change outside the tables: themselves, and their database.
WITH own AS (
  SELECT r.oid FROM pg_authid r, pg_database d WHERE datname = current_database() AND (r.oid = datdba
    OR rolname = pg_get_userbyid(datdba) || '_actor' OR r.oid IN (SELECT roleid FROM pg_auth_members WHERE member = datdba)))
SELECT 'the role ' || rolname, r::text FROM pg_authid r JOIN own USING (oid)
UNION SELECT 'the role ' || pg_get_userbyid(member), roleid::text FROM pg_auth_members WHERE member IN (TABLE own)
UNION SELECT CASE setrole WHEN 0 THEN 'its database' ELSE 'the role ' || pg_get_userbyid(setrole) END, setconfig::text
  FROM pg_db_role_setting, pg_database d
  WHERE datname = current_database() AND (setdatabase = d.oid OR setdatabase = 0 AND setrole IN (TABLE own))
UNION SELECT 'its database', (datacl, datconnlimit, datistemplate)::text FROM pg_database WHERE datname = current_database()
ORDER BY 1, 2
