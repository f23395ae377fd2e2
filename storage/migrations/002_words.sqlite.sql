-- Colour codes no longer stick to words, so every passage is indexed again.
INSERT INTO words (words) VALUES ('delete-all');
INSERT OR IGNORE INTO unindexed SELECT id FROM passages;
