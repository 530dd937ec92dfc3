-- Runs once, when PostgreSQL's volume is new.
CREATE DATABASE temporal;
CREATE DATABASE temporal_visibility;
