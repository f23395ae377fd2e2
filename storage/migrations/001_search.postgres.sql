CREATE SEQUENCE ids;

-- The built-in English configuration drops words such as "if" and "not", which code is made of.
CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english);
CREATE TEXT SEARCH CONFIGURATION terms (COPY = simple);
ALTER TEXT SEARCH CONFIGURATION terms ALTER MAPPING FOR asciiword WITH stems;

CREATE TABLE words (rowid BIGINT PRIMARY KEY, vector TSVECTOR NOT NULL);
CREATE INDEX words_by_term ON words USING GIN (vector) WITH (gin_pending_list_limit = 256);
