-- Version 2 leaves colour codes out of words, so every passage is indexed again.
INSERT INTO words (words) VALUES ('delete-all');
INSERT OR IGNORE INTO unindexed SELECT id FROM passages;
