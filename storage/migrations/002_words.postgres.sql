-- Colour codes no longer stick to words, so every passage is indexed again.
TRUNCATE words;
INSERT INTO unindexed SELECT id FROM passages ON CONFLICT DO NOTHING;
