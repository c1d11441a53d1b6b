SELECT c[7] FROM tokens
!! Index 7 is out of range for a vector of width 7

SELECT avg(u[-5]) FROM tokens
!! width 4

SELECT avg(c)[7] FROM tokens
!! width 7

SELECT u[position] FROM tokens
!! is out of range for a vector of width 4

SELECT (u * 2)[position] FROM tokens
!! width 4

SELECT c[0:8] FROM tokens
!! width 7

SELECT c[3:3] FROM tokens
!! selects nothing

SELECT c[5:1:-1] FROM tokens
!! selects nothing

SELECT c[1.5] FROM tokens
!! Use a whole number

SELECT c[0:depth] FROM tokens
!! must be constants

SELECT c - u FROM tokens
!! widths 4 and 7

SELECT u + [1, 2] FROM tokens
!! A list of 2 cannot be combined with a vector of width 4

SELECT list_cosine_similarity(c, u) FROM tokens
!! widths 4 and 7

SELECT c FROM tokens UNION ALL SELECT u FROM tokens
!! not a vector of its width

-- Whatever takes or gives an index, or could hide a vector from the planner.
SELECT list_position(c, 0.1) FROM tokens
!! list_position(c, 0.1) cannot be used here

SELECT list_extract(c, 1) FROM tokens
!! c::FLOAT[]

SELECT c.list_extract(1) FROM tokens
!! c::FLOAT[]

SELECT list_sort(c)[1] FROM tokens
!! c::FLOAT[]

SELECT list_transform(c, lambda x, i: i) FROM tokens
!! c::FLOAT[]

SELECT [x FOR x IN c] FROM tokens
!! c::FLOAT[]

SELECT generate_subscripts(c, 1) FROM tokens
!! c::FLOAT[]

SELECT * FROM tokens, unnest(c) WITH ORDINALITY
!! c::FLOAT[]

SELECT list(c)[1][1] FROM tokens
!! c::FLOAT[]

SELECT [c][1][1] FROM tokens
!! c::FLOAT[]

SELECT {v: c}.v[1] FROM tokens
!! c::FLOAT[]

SELECT (c || h)[1] FROM tokens
!! c::FLOAT[]

SELECT coalesce(c, [1, 2])[1] FROM tokens
!! c::FLOAT[]

SELECT ARRAY(SELECT c FROM tokens)
!! c::FLOAT[]

SELECT 1 FROM tokens WHERE c IN (SELECT h FROM tokens)
!! c::FLOAT[]

SELECT 1 FROM tokens WHERE c > 0
!! Take one unit

SELECT t['c'][1] FROM tokens t
!! holds vectors

SELECT max(COLUMNS(*)) FROM tokens
!! takes in a vector

SELECT count(#9) FROM tokens
!! takes in a vector

SELECT count(*) FROM tokens a JOIN tokens b USING (c)
!! match on the vector c

SELECT count(*) FROM (SELECT c FROM tokens) NATURAL JOIN tokens
!! match on the vector c

PIVOT tokens ON pos USING avg(c[0]) GROUP BY split ORDER BY 1
!! put a PIVOT in a subquery

SELECT arg_max(u, depth, 2) FROM tokens
!! c::FLOAT[]

SELECT mad(u) FILTER (random() < 0.5) FROM tokens
!! Take one unit

SELECT u[score] FROM tokens
!! No function matches

PIVOT (SELECT c[2:3] v, pos FROM tokens) ON pos USING count(*)
!! would group by the vector v

SELECT * RENAME (u AS v) FROM tokens ORDER BY v
!! select it by name

-- Mistakes.
SELECT avg(c) FROM activations
!! vector column of tokens

SELECT avg(hh[0]) FROM tokens
!! Did you mean 'h'?

SELECT corr(c[0], dpeth) FROM tokens
!! Did you mean 'depth'?

SELECT t.wrod FROM tokens t
!! Did you mean 'word'?

SELECT unit, avg(value) FROM activations WHERE layer = 'cc' GROUP BY unit
!! Unknown layer 'cc'. Did you mean 'c'?

SELECT * FROM token
!! Did you mean 'tokens'?

SELECT word, avg(c[0]) FROM tokens
!! must appear in the GROUP BY

SELECT corr(c[0], pos = 'NN') FROM tokens
!! cast it

SELECT corr(c[0], word) FROM tokens
!! No function matches

SELEC 1
!! syntax error

SELECT 1; SELECT 2
!! one query at a time

SELECT c[?] FROM tokens
!! was given []

-- A query changes nothing and reaches nothing.
DELETE FROM tokens
!! read-only

CREATE TABLE t AS PIVOT tokens ON pos USING count(*)
!! read-only

COPY tokens TO 'out.csv'
!! read-only

EXPLAIN ANALYZE COPY tokens TO 'out.csv'
!! no options

SET enable_external_access = true
!! read-only

INSTALL httpfs
!! read-only

WITH d AS (COPY (SELECT 1) TO 'out.csv') SELECT * FROM d
!! cannot read or write files

SELECT * FROM read_text('pyproject.toml')
!! cannot read or write files

SELECT span_depth(token_id, 'PP') FROM tokens
!! Unknown span label 'PP'. Choose from: NP, VP

SELECT context(token_id, -1) FROM tokens
!! from 0 to 1000

SELECT avg((sign(c) = sign(h))::INT) FROM tokens
!! could be meant in two ways

SELECT top_unit(c[3]) FROM tokens
!! takes one vector

SELECT c[::2] FROM tokens
!! give a slice its end

SELECT 340282366920938463463374607431768211455::UHUGEINT
!! Arrow cannot hold

SELECT [depth::BIGNUM] FROM tokens
!! Arrow cannot hold

-- Errors speak of what was written, and not of what it was rewritten to.
SELECT avg(c[0]) FROM tokens WHERE pos = "NN"
!! Put text in single quotes: 'NN'

SELECT corr(c[0], word::DOUBLE) FROM tokens
!! Could not convert

SELECT pos, avg(c[0]) + pos FROM tokens GROUP BY pos
!! No function matches
