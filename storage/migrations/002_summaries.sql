-- What the dashboard has worked out about a session. It can all be worked out again.
CREATE TABLE summaries (session {id} PRIMARY KEY, data BYTEA NOT NULL);
