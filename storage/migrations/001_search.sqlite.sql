CREATE TABLE ids (last INTEGER NOT NULL);
INSERT INTO ids VALUES (0);

CREATE VIRTUAL TABLE words USING fts5(terms, content = '', tokenize = 'porter ascii');
INSERT INTO words (words, rank) VALUES ('automerge', 8);
