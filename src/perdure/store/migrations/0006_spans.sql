-- The span of a run or a subgraph is made once, by whichever process first marks it here.

ALTER TABLE perdure.runs ADD COLUMN traced boolean NOT NULL DEFAULT false;

ALTER TABLE perdure.scopes
    ADD COLUMN parent text,
    ADD COLUMN traced_in text;  -- a run's id, since a retry of the run takes the scope over
