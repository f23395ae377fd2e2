CREATE TABLE settings (name TEXT PRIMARY KEY, value BYTEA NOT NULL);

CREATE TABLE sessions (
    key {id} PRIMARY KEY,
    id BYTEA NOT NULL UNIQUE,
    owner BYTEA NOT NULL,
    name BYTEA NOT NULL,
    wire TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    replay BOOLEAN NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    model BYTEA NOT NULL DEFAULT {empty},
    tip BIGINT NOT NULL DEFAULT 0,
    totals BYTEA NOT NULL,
    length BIGINT NOT NULL DEFAULT 0,
    last_piece BIGINT NOT NULL DEFAULT 0,
    bytes BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX sessions_by_update ON sessions (updated, key);

-- Running sums over sessions, in several rows so that writers seldom meet.
CREATE TABLE sums (slot {id} PRIMARY KEY, sessions BIGINT NOT NULL, totals BYTEA NOT NULL);

-- One row holds the records of one batch, which end before `stop`.
CREATE TABLE records (
    session BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (session, stop)
);

CREATE TABLE marks (
    mark BYTEA NOT NULL,
    session BIGINT NOT NULL,
    PRIMARY KEY (mark, session)
) {clustered};
CREATE INDEX marks_by_session ON marks (session);

CREATE TABLE reports (
    session BIGINT NOT NULL,
    number BIGINT NOT NULL,
    turn BIGINT,
    notable BOOLEAN NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (session, number)
);
CREATE INDEX reports_by_turn ON reports (session, turn);
CREATE INDEX notable_reports ON reports (session, number) WHERE notable;

-- A piece holds data, or else links to the pieces that it is made of.
CREATE TABLE pieces (id {id} PRIMARY KEY, hash BYTEA, home BIGINT NOT NULL, data BYTEA);
CREATE INDEX pieces_by_hash ON pieces (hash) WHERE hash IS NOT NULL;

CREATE TABLE links (
    parent BIGINT NOT NULL,
    start BIGINT NOT NULL,
    child BIGINT NOT NULL,
    PRIMARY KEY (parent, start)
) {clustered};
CREATE INDEX links_by_child ON links (child);

CREATE TABLE originals (
    session BIGINT NOT NULL,
    content BYTEA NOT NULL,
    piece BIGINT NOT NULL,
    PRIMARY KEY (session, content)
) {clustered};
CREATE INDEX originals_by_piece ON originals (piece);

CREATE TABLE documents (
    piece BIGINT NOT NULL,
    session BIGINT NOT NULL,
    ref TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (piece, session, ref)
) {clustered};
CREATE INDEX documents_by_session ON documents (session);

-- The pieces of documents that hold text. `home` is the session that stored one first.
CREATE TABLE passages (
    id {id} PRIMARY KEY,
    home BIGINT NOT NULL,
    owner BYTEA NOT NULL,
    weight DOUBLE PRECISION NOT NULL
);
CREATE TABLE unindexed (passage {id} PRIMARY KEY);

-- The pieces of a session's documents whose home is another session.
CREATE TABLE loans (
    session BIGINT NOT NULL,
    piece BIGINT NOT NULL,
    PRIMARY KEY (session, piece)
) {clustered};
