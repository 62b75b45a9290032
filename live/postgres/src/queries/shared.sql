-- All that the databases of one server share, and that a superuser's script can change.
SELECT r::text FROM pg_authid r
UNION ALL SELECT m::text FROM pg_auth_members m
UNION ALL SELECT s::text FROM pg_db_role_setting s
UNION ALL SELECT (datname, datdba, datacl, datallowconn, datconnlimit)::text FROM pg_database
UNION ALL SELECT t::text FROM pg_tablespace t
UNION ALL SELECT (name, setting)::text FROM pg_file_settings
UNION ALL SELECT (dbid, classid, objid, refobjid)::text FROM pg_shdepend
ORDER BY 1
