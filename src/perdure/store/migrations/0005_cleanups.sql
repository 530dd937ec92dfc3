-- Work that a step has begun elsewhere, and that must be called off if the step never finishes it.
CREATE TABLE perdure.cleanups (
    round text NOT NULL,
    position int NOT NULL,
    name text NOT NULL,
    run_id text NOT NULL,
    handler text NOT NULL,  -- only a worker whose code has it can act
    argument bytea NOT NULL,
    tries int NOT NULL DEFAULT 0,
    next_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (round, position, name)
);
