-- Version 2 leaves colour codes out of words, so every passage is indexed again.
TRUNCATE words;
INSERT INTO unindexed SELECT id FROM passages ON CONFLICT DO NOTHING;
