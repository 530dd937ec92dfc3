-- Every bytea column holds JSON in UTF-8, because text and jsonb refuse NUL and lone surrogates.
-- Read one with convert_from(column, 'utf8').

CREATE TABLE perdure.graphs (
    name text PRIMARY KEY,
    info bytea NOT NULL
);

CREATE TABLE perdure.workers (
    id bigint PRIMARY KEY,  -- also the advisory lock that its connection holds
    task_queues text[] NOT NULL,
    build text NOT NULL,  -- a hash of its graphs
    resident boolean NOT NULL,  -- false if it lasts only as long as one command
    seen_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE perdure.runs (
    id text PRIMARY KEY,
    seq bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    graph text NOT NULL,
    thread_id text NOT NULL,
    workflow_id text NOT NULL,
    first_execution text,  -- tells this run from a later one that reuses the workflow id
    namespace_id text,  -- only this Temporal can say that the workflow is gone
    task_queue text NOT NULL,
    business_key text,
    owner text,
    status text NOT NULL DEFAULT 'queued',
    on_busy text NOT NULL,
    recovery text NOT NULL,
    metadata bytea NOT NULL,
    input bytea NOT NULL,
    message bytea,  -- the A2A message that started it
    origin bytea,
    idempotency_key text UNIQUE,
    fingerprint text,
    trace_parent text,
    launched boolean NOT NULL DEFAULT false,  -- Temporal is known to have it
    holds_thread boolean NOT NULL DEFAULT false,
    hold boolean NOT NULL DEFAULT false,  -- pausing or ending: inline nodes stop between steps
    pause_reason bytea,
    error bytea,
    output_fields text[],  -- the output is these fields of the last checkpoint
    output bytea,  -- a copy of it, if it is small
    followed boolean NOT NULL DEFAULT false,  -- someone has asked for its events as they come
    traced boolean NOT NULL DEFAULT false,  -- its span is made once, by whoever sets this
    last_event bigint NOT NULL DEFAULT 0,
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    ended_at timestamptz,
    updated_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 80);
CREATE INDEX ON perdure.runs (thread_id, seq);
CREATE INDEX ON perdure.runs (workflow_id, seq);
CREATE INDEX ON perdure.runs (status, seq);
CREATE INDEX ON perdure.runs (graph, seq);
CREATE INDEX ON perdure.runs (owner, seq);
CREATE INDEX ON perdure.runs (business_key, seq) WHERE business_key IS NOT NULL;
CREATE INDEX runs_open ON perdure.runs (seq) WHERE ended_at IS NULL;
CREATE UNIQUE INDEX one_active_run_per_thread ON perdure.runs (thread_id) WHERE holds_thread;

-- One graph's progress within a run. The root scope has the run's id, and a subgraph's scope has
-- the key of the step that started it.
CREATE TABLE perdure.scopes (
    id text PRIMARY KEY,
    run_id text NOT NULL,
    parent text,
    graph text NOT NULL,
    path text[] NOT NULL,
    workflow_id text NOT NULL,
    execution text,  -- the Temporal run that last began or rewound it
    shares_state boolean NOT NULL,  -- with the root, by field name: an edit reaches it too
    reads_messages boolean NOT NULL,  -- false inside a tool call
    first text NOT NULL,
    head text NOT NULL,
    round text NOT NULL,
    traced_in text,  -- the run that has made its span. A retry takes the scope over
    open boolean NOT NULL DEFAULT true,
    orphaned boolean NOT NULL DEFAULT false  -- closed under a child workflow that may still run
) WITH (fillfactor = 80);
CREATE INDEX ON perdure.scopes (run_id);
CREATE INDEX ON perdure.scopes (id) WHERE orphaned;
CREATE INDEX open_subgraphs ON perdure.scopes (id) WHERE open AND id <> run_id;

CREATE TABLE perdure.checkpoints (
    id text PRIMARY KEY,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    run_id text NOT NULL,
    scope text NOT NULL,
    parent text,
    merged_round text,  -- the round whose step results `change` refers to
    change bytea NOT NULL,
    snapshot bytea,
    round text NOT NULL,  -- the round that `plan` describes
    plan bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON perdure.checkpoints (run_id, seq);

-- The journal. A step's key is "round.position", and it is finished once it has writes.
CREATE TABLE perdure.steps (
    round text NOT NULL,
    position int NOT NULL,
    run_id text NOT NULL,
    worker bigint,  -- who is running it now
    claim text,
    batch int NOT NULL DEFAULT 0,  -- the claim's last batch of events, so that a resend is dropped
    starts int NOT NULL DEFAULT 1,
    failures int NOT NULL DEFAULT 0,
    cuts int NOT NULL DEFAULT 0,  -- by a crash or a drain
    crashes int NOT NULL DEFAULT 0,
    in_doubt text,  -- the claim under which a `once` tool began, and has not been seen to end
    writes bytea,
    PRIMARY KEY (round, position)
);

-- What a step remembers between its starts: ctx.step results, progress, streams.
CREATE TABLE perdure.memos (
    step text NOT NULL,
    name text NOT NULL,
    run_id text NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (step, name)
);
CREATE INDEX ON perdure.memos (run_id);

CREATE TABLE perdure.events (
    run_id text NOT NULL,
    id bigint NOT NULL,
    type text NOT NULL,
    at timestamptz NOT NULL,
    step text,
    body bytea NOT NULL,
    PRIMARY KEY (run_id, id)
);

CREATE TABLE perdure.requests (
    id text PRIMARY KEY,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    run_id text NOT NULL,
    thread_id text NOT NULL,
    graph text NOT NULL,
    owner text,
    scope text NOT NULL,
    step text NOT NULL,
    slot text NOT NULL,  -- which of the step's questions this is
    status text NOT NULL DEFAULT 'draft',  -- a draft is unseen until the root workflow knows it
    question bytea NOT NULL,
    users text[] NOT NULL,
    roles text[] NOT NULL,
    answer bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz
);
CREATE UNIQUE INDEX ON perdure.requests (step, slot) WHERE status <> 'withdrawn';
CREATE INDEX ON perdure.requests (run_id, status);
CREATE INDEX ON perdure.requests (thread_id);
CREATE INDEX ON perdure.requests (seq);
CREATE INDEX ON perdure.requests (seq) WHERE status = 'open';
CREATE INDEX ON perdure.requests (owner, seq);
CREATE INDEX ON perdure.requests USING gin (users);
CREATE INDEX ON perdure.requests USING gin (roles);

-- What became of each signal. It makes judging idempotent, and tells the sender.
CREATE TABLE perdure.receipts (
    run_id text NOT NULL,
    id text NOT NULL,
    body bytea,  -- of a signal too large to pass through Temporal
    verdict bytea,
    PRIMARY KEY (run_id, id)
);

-- Messages that no model has read yet. They belong to the thread, so they outlive their run.
CREATE TABLE perdure.messages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    thread_id text NOT NULL,
    run_seq bigint NOT NULL,
    text bytea NOT NULL,
    step text  -- the model step that is reading it
);
CREATE INDEX ON perdure.messages (thread_id, id);

CREATE TABLE perdure.rate_limits (
    name text PRIMARY KEY,
    next_at timestamptz NOT NULL
);

-- Runs whose other rows are still to be removed.
CREATE TABLE perdure.deleted_runs (
    id text PRIMARY KEY
);

-- The stock compression is far slower. A server may have been built without lz4.
DO $$ BEGIN
    ALTER TABLE perdure.steps ALTER writes SET COMPRESSION lz4;
    ALTER TABLE perdure.checkpoints ALTER change SET COMPRESSION lz4;
    ALTER TABLE perdure.checkpoints ALTER snapshot SET COMPRESSION lz4;
    ALTER TABLE perdure.runs ALTER input SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
END $$;
