-- Rows are never deleted: that one exists, even revoked, is what keeps auth on.
CREATE TABLE perdure.tokens (
    id text PRIMARY KEY,
    hash bytea NOT NULL UNIQUE,  -- SHA-256 of the secret
    name text NOT NULL,
    roles text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);
