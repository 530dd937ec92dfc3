-- A step costs one round trip, commit_steps, and claim_step too unless it was reserved.
-- Whatever changes a run locks its row in perdure.runs first, so there are no deadlocks.

CREATE TYPE perdure.new_event AS (type text, at timestamptz, step text, body bytea);

CREATE TYPE perdure.new_checkpoint AS (
    id text, parent text, merged_round text, change bytea, snapshot bytea, round text, plan bytea
);

-- The run's row lock numbers the events, so they commit in order and without gaps.
-- Returns the run's `hold`. A run that has ended takes no events, and gives NULL.
CREATE FUNCTION perdure.append_events(
    p_run text, p_events perdure.new_event[], p_input bigint, p_output bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_before bigint;
    v_hold boolean;
    v_followed boolean;
BEGIN
    UPDATE perdure.runs
    SET last_event = last_event + cardinality(p_events), updated_at = now(),
        input_tokens = input_tokens + p_input, output_tokens = output_tokens + p_output
    WHERE id = p_run AND ended_at IS NULL
    RETURNING last_event - cardinality(p_events), followed, hold INTO v_before, v_followed, v_hold;
    IF FOUND THEN
        INSERT INTO perdure.events
        SELECT p_run, v_before + e.n, e.type, e.at, e.step, e.body
        FROM unnest(p_events) WITH ORDINALITY AS e (type, at, step, body, n);
    END IF;
    IF v_followed THEN  -- commits that notify take turns across the whole database
        PERFORM pg_notify('perdure_events', p_run);
    END IF;
    RETURN v_hold;
END $$;

-- Moves a scope to a new checkpoint, unless another got there first.
CREATE FUNCTION perdure.advance_scope(p_scope text, c perdure.new_checkpoint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_run text;
BEGIN
    UPDATE perdure.scopes SET head = c.id, round = c.round
    WHERE id = p_scope AND head = c.parent AND open RETURNING run_id INTO v_run;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO perdure.checkpoints
        (id, run_id, scope, parent, merged_round, change, snapshot, round, plan)
    VALUES (c.id, v_run, p_scope, c.parent, c.merged_round, c.change, c.snapshot, c.round, c.plan);
    RETURN true;
END $$;

-- A killed worker loses its advisory lock at once. One that is silent but still connected gets
-- longer, and all get a moment to reconnect after PostgreSQL itself restarts.
CREATE FUNCTION perdure.worker_is_alive(p_worker bigint, p_patience interval)
RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (
        SELECT FROM perdure.workers w WHERE w.id = p_worker AND (
            greatest(w.seen_at, pg_postmaster_start_time() + interval '5 s') > now() - interval '3 s'
            OR w.seen_at > now() - p_patience AND NOT pg_try_advisory_xact_lock_shared(w.id)
        )
    )
$$;

-- With p_first, Temporal has never handed this step out before, so no reservation of it is in use.
CREATE FUNCTION perdure.claim_step(
    p_run text, p_thread text, p_scope text, p_round text, p_position int,
    p_worker bigint, p_claim text, p_patience interval, p_max_crashes int, p_first boolean,
    OUT verdict text, OUT head text, OUT has_messages boolean, OUT step perdure.steps
) LANGUAGE plpgsql AS $$
DECLARE
    v_scope perdure.scopes;
BEGIN
    SELECT * INTO v_scope FROM perdure.scopes WHERE id = p_scope AND run_id = p_run AND open;
    head := v_scope.head;
    IF v_scope.round IS DISTINCT FROM p_round THEN
        verdict := CASE WHEN head IS NULL THEN 'closed' ELSE 'moved' END;
        RETURN;
    END IF;
    verdict := 'claimed';
    has_messages := EXISTS (SELECT FROM perdure.messages WHERE thread_id = p_thread);
    INSERT INTO perdure.steps (round, position, run_id, worker, claim)
    VALUES (p_round, p_position, p_run, p_worker, p_claim)
    ON CONFLICT DO NOTHING RETURNING * INTO step;
    IF FOUND THEN
        RETURN;
    END IF;

    SELECT * INTO step FROM perdure.steps WHERE round = p_round AND position = p_position FOR UPDATE;
    IF step.writes IS NOT NULL THEN
        verdict := 'finished';
        step.writes := NULL;
        RETURN;
    END IF;
    IF p_first AND step.claim = 'reserved' AND step.run_id = p_run
        AND step.worker IS NOT NULL AND step.batch = 0 AND step.in_doubt IS NULL
    THEN
        step.starts := 0;
    ELSIF step.worker IS NOT NULL THEN
        IF step.claim = p_claim THEN  -- our own claim, whose reply was lost
            RETURN;
        ELSIF perdure.worker_is_alive(step.worker, p_patience) THEN
            verdict := 'busy';
            RETURN;
        END IF;
        step.crashes := step.crashes + 1;
        step.cuts := step.cuts + 1;
    END IF;
    IF step.run_id <> p_run THEN  -- a retry of the run starts the counts afresh
        step.crashes := 0;
        step.failures := 0;
        step.cuts := 0;
    END IF;
    IF step.crashes > p_max_crashes THEN
        verdict := 'suspect';
        RETURN;
    END IF;
    UPDATE perdure.steps
    SET run_id = p_run, worker = p_worker, claim = p_claim, batch = 0, starts = step.starts + 1,
        failures = step.failures, cuts = step.cuts, crashes = step.crashes
    WHERE round = p_round AND position = p_position RETURNING * INTO step;
END $$;

-- Commits the results and events of some steps of one round: all of them, or with PD001 none.
-- If they end the round, p_checkpoint is the next one, and p_next_worker claims the first
-- p_next_steps steps after it. Else p_round_size asks whether the round has ended all the same.
-- Returns finished, last, advanced or claimed.
CREATE FUNCTION perdure.commit_steps(
    p_run text, p_scope text, p_round text, p_positions int[], p_claims text[], p_writes bytea[],
    p_events perdure.new_event[], p_input bigint, p_output bigint, p_messages bigint[],
    p_round_size int, p_checkpoint perdure.new_checkpoint,
    p_next_worker bigint, p_next_claim text, p_next_steps int
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_hold boolean := perdure.append_events(p_run, p_events, p_input, p_output);
BEGIN
    FOR n IN 1 .. cardinality(p_positions) LOOP
        UPDATE perdure.steps SET writes = p_writes[n], worker = NULL, in_doubt = NULL
        WHERE round = p_round AND position = p_positions[n] AND writes IS NULL
            -- A worker that lost its claim still knows best what became of a `once` tool.
            AND (claim = p_claims[n] OR worker IS NULL AND in_doubt = p_claims[n]);
        IF NOT FOUND THEN
            RAISE 'step %.% has been committed or taken over', p_round, p_positions[n]
            USING ERRCODE = 'PD001';
        END IF;
    END LOOP;
    IF v_hold IS NULL THEN
        RETURN 'finished';
    ELSIF cardinality(p_messages) > 0 THEN
        DELETE FROM perdure.messages WHERE id = ANY (p_messages);
    END IF;
    IF p_round_size > 1 THEN
        IF p_round_size = (SELECT count(writes) FROM perdure.steps WHERE round = p_round) THEN
            RETURN 'last';
        END IF;
    END IF;
    IF p_checkpoint.id IS NULL OR NOT perdure.advance_scope(p_scope, p_checkpoint) THEN
        RETURN 'finished';
    ELSIF v_hold OR p_next_steps = 0 THEN
        RETURN 'advanced';
    ELSIF p_next_claim = 'reserved' THEN  -- only claim_step tells a step of unread messages
        PERFORM FROM perdure.runs r JOIN perdure.messages USING (thread_id) WHERE r.id = p_run;
        IF FOUND THEN
            RETURN 'advanced';
        END IF;
    END IF;
    FOR n IN 0 .. p_next_steps - 1 LOOP
        INSERT INTO perdure.steps (round, position, run_id, worker, claim)
        VALUES (p_checkpoint.round, n, p_run, p_next_worker, p_next_claim);
    END LOOP;
    RETURN 'claimed';
END $$;

-- The open runs of a run's thread that come before it.
CREATE FUNCTION perdure.ahead_of(p_run text) RETURNS SETOF perdure.runs LANGUAGE sql STABLE AS $$
    SELECT other.* FROM perdure.runs mine JOIN perdure.runs other USING (thread_id)
    WHERE mine.id = p_run AND other.id <> p_run AND other.ended_at IS NULL
        AND (other.seq < mine.seq OR other.holds_thread)
$$;

-- Gives an open run its thread, or else returns the id and workflow id of each run in the way.
CREATE FUNCTION perdure.take_thread(p_run text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    v_thread text;
    v_ahead text[];
BEGIN
    SELECT thread_id INTO v_thread FROM perdure.runs WHERE id = p_run FOR NO KEY UPDATE;
    PERFORM pg_advisory_xact_lock(1, hashtext(v_thread));
    v_ahead := ARRAY(SELECT ARRAY[id, workflow_id] FROM perdure.ahead_of(p_run));
    UPDATE perdure.runs SET holds_thread = true, started_at = coalesce(started_at, now())
    WHERE id = p_run AND ended_at IS NULL AND cardinality(v_ahead) = 0;
    RETURN v_ahead;
END $$;
