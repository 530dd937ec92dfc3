-- The rows of these tables go with their run, when its thread is deleted.

-- The A2A messages that a task received after its first.
CREATE TABLE perdure.task_messages (
    run_id text NOT NULL REFERENCES perdure.runs ON DELETE CASCADE,
    key text NOT NULL,  -- a hash of the sender and the whole message, to know a resend
    message bytea NOT NULL,
    replies bytea NOT NULL,  -- by request id, so that a resend never answers a later request
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (run_id, key)
);

-- An operator's webhook hears of every run. An A2A push config is a webhook for one run.
CREATE TABLE perdure.webhooks (
    id text PRIMARY KEY,
    run_id text REFERENCES perdure.runs ON DELETE CASCADE,
    name text NOT NULL,
    url text NOT NULL,
    format text NOT NULL,
    secret bytea NOT NULL,  -- the signing key itself, not JSON
    headers bytea NOT NULL,
    UNIQUE (run_id, name)
);

-- The outbox. A row is deleted once its receiver has taken it.
CREATE TABLE perdure.deliveries (
    id text PRIMARY KEY DEFAULT gen_random_uuid(),
    webhook_id text NOT NULL REFERENCES perdure.webhooks ON DELETE CASCADE,
    run_id text NOT NULL REFERENCES perdure.runs ON DELETE CASCADE,
    request_id text,  -- the request that opened, or NULL if the run ended
    attempts int NOT NULL DEFAULT 0,
    due_at timestamptz DEFAULT now(),  -- NULL once it has been given up
    error text,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON perdure.deliveries (due_at);
CREATE INDEX ON perdure.deliveries (run_id);
CREATE INDEX ON perdure.deliveries (webhook_id);

CREATE FUNCTION perdure.queue_deliveries() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    v_run text := NEW.id;
    v_request text;
BEGIN
    IF TG_TABLE_NAME = 'requests' THEN
        v_run := NEW.run_id;
        v_request := NEW.id;
    END IF;
    -- The lock skips a webhook that is being removed, which would otherwise fail the change.
    INSERT INTO perdure.deliveries (webhook_id, run_id, request_id)
    SELECT id, v_run, v_request FROM perdure.webhooks
    WHERE run_id IS NULL OR run_id = v_run FOR KEY SHARE;
    RETURN NULL;
END $$;

-- A step updates neither of these columns, so it never meets these triggers.
CREATE TRIGGER request_opened AFTER UPDATE OF status ON perdure.requests FOR EACH ROW
WHEN (OLD.status <> 'open' AND NEW.status = 'open') EXECUTE FUNCTION perdure.queue_deliveries();

CREATE TRIGGER run_ended AFTER UPDATE OF ended_at ON perdure.runs FOR EACH ROW
WHEN (OLD.ended_at IS NULL AND NEW.ended_at IS NOT NULL) EXECUTE FUNCTION perdure.queue_deliveries();
