-- Deleted sessions whose rows have yet to be removed from the other tables.
CREATE TABLE leftovers (session {id} PRIMARY KEY);
