-- Originals that a client knows by an id of its provider's. A name is a hash of that id.
CREATE TABLE names (
    name BYTEA PRIMARY KEY,
    session BIGINT NOT NULL,
    content BYTEA NOT NULL
) {clustered};
CREATE INDEX names_by_session ON names (session);
