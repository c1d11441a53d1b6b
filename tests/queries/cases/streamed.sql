SELECT * FROM tokens

FROM tokens WHERE depth = 2 ORDER BY score DESC, token_id LIMIT 3

SELECT * FROM activations

SELECT token_id, value FROM activations WHERE layer = 'c' AND unit IN (1, 6) AND pos = 'NN'

SELECT * FROM activations WHERE value > 2 OR (unit = 0 AND token_id = 3)

SELECT count(value), avg(value) FROM activations

SELECT layer, avg(value), count(*) FROM activations GROUP BY layer

SELECT unit, avg(value) FROM activations WHERE value > 0 GROUP BY unit

SELECT unit % 2, avg(value * depth), mad(value), skewness(value) FROM activations
WHERE layer = 'h' GROUP BY 1

SELECT layer, unit, avg(value) FROM activations GROUP BY ROLLUP (layer, unit)

SELECT pos, grouping(pos), avg(c[0]) FROM tokens GROUP BY CUBE (pos)

SELECT round(value) + 0 AS bin, count(*) FROM activations WHERE layer = 'u' AND value > 0 GROUP BY bin

SELECT a.unit, corr(a.value, b.value) FROM activations a JOIN activations b USING (token_id, unit)
WHERE a.layer = 'c' AND b.layer = 'h' GROUP BY a.unit

SELECT k, count(value) FROM range(9) r(k) LEFT JOIN activations ON unit = k
WHERE layer = 'c' OR layer IS NULL GROUP BY k

SELECT unit, avg(value) FROM activations JOIN (VALUES ('c', 1), ('u', 3)) v(layer, unit)
USING (layer, unit) GROUP BY unit

WITH a AS (SELECT * FROM activations) SELECT unit, max(value) FROM a WHERE layer = 'u' GROUP BY unit

SELECT unit, value, sum(value) OVER (PARTITION BY unit) FROM activations WHERE layer = 'h'
QUALIFY row_number() OVER (PARTITION BY unit ORDER BY value DESC) <= 2

SELECT unit, pos, value FROM activations WHERE layer = 'h'
QUALIFY row_number() OVER (PARTITION BY unit, pos ORDER BY value DESC) = 1

SELECT -value AS value FROM activations WHERE layer = 'h' ORDER BY value DESC LIMIT 2

SELECT unit, value FROM activations WHERE layer = 'h' ORDER BY value NULLS FIRST, unit LIMIT 2

SELECT a FROM activations a WHERE token_id = 1 AND layer = 'u' AND unit = 0

-- Subscripts.
SELECT c[0], tokens.c[6], "c"[1], C[2], (c)[3], c[1 + 1], c[-1], c[-7] FROM tokens
== SELECT c[0], c[6], c[1], c[2], c[3], c[2], c[6], c[0] FROM tokens

SELECT c[0:2], c[:1], c[5:], c[:], c[-3:-1], c[1:6][1:][0], c[0:7:3], c[2:4][1] FROM tokens
== SELECT c[1:2], c[1:1], c[6:7], c, c[5:6], c[2], c[1:7:3], c[3] FROM tokens

SELECT c[position], c[-1 - position], c[1:][depth], (c * 2)[depth], h[nullif(depth, 1)] FROM tokens
== SELECT c[position + 1], c[-1 - position], c[depth + 2], c[depth + 1] * 2,
h[nullif(depth, 1) + 1] FROM tokens

SELECT top_unit(c), h[top_unit(h)], top_unit(-u) FROM tokens
== SELECT list_position(c, list_max(c)) - 1, list_max(h), list_position(u, list_min(u)) - 1 FROM tokens

-- Ordinary lists and strings keep DuckDB's rules, whatever they are called.
SELECT (c::FLOAT[])[1], word[1], [10, 20][1], c[0], (c::DOUBLE[7])[2:3] FROM tokens
== SELECT c[0], word[1], 10, c[0], c[2:3] FROM tokens

SELECT c[1], h[1] FROM (SELECT c::FLOAT[] AS c, h FROM tokens)
== SELECT c[0], h[1] FROM tokens

SELECT c[1], h[1] FROM (SELECT * REPLACE (word AS c) FROM tokens)
== SELECT word[1], h[1] FROM tokens

SELECT word[1], c[1] FROM (SELECT * RENAME (c AS word, word AS c) FROM tokens)
== SELECT c[1], word[1] FROM tokens

SELECT [5, 6] AS c, c[1] FROM tokens
== SELECT [5, 6], c[1] FROM tokens

SELECT c[0], (SELECT c[1] FROM (SELECT [8, 9] AS c)), (SELECT c[1] + k FROM range(1) r(k)) FROM tokens
== SELECT c[0], 8, c[1] FROM tokens

SELECT list_transform([[1, 2]], lambda c: c[1] + h[1]), [c[1] + h[0] FOR c IN [[3]]] FROM tokens
== SELECT [1 + h[1]], [3 + h[0]] FROM tokens

SELECT list_transform([0, 2], lambda k: c[k]) FROM tokens
== SELECT [c[0], c[2]] FROM tokens

SELECT t.c[1], s.c[1] FROM tokens t, (SELECT 'xyz' AS c) s
== SELECT c[1], 'x' FROM tokens

-- Aliases, CTEs and subqueries.
SELECT c AS v, v[0], c - h AS d, d[1], d[1:3] AS e, e[1] FROM tokens WHERE d[0] > 0 ORDER BY e[0]
== SELECT c, c[0], EACH(7: c[#] - h[#] :), c[1] - h[1], [c[1] - h[1], c[2] - h[2]], c[2] - h[2]
FROM tokens WHERE c[0] - h[0] > 0 ORDER BY c[1] - h[1]

SELECT c - h AS d, (SELECT d[1]) FROM tokens
== SELECT EACH(7: c[#] - h[#] :), c[1] - h[1] FROM tokens

WITH a(id, v) AS (SELECT token_id, c FROM tokens), b AS (SELECT a.* FROM a)
SELECT id, w[0] FROM (SELECT * FROM b) x(id, w)
== SELECT token_id, c[0] FROM tokens

SELECT x.v[0] FROM tokens t, LATERAL (SELECT t.c * 2 AS v) x
== SELECT c[0] * 2 FROM tokens

SELECT (SELECT h FROM tokens b WHERE b.token_id = a.token_id + 1)[0] FROM tokens a
== SELECT (SELECT h[0] FROM tokens b WHERE b.token_id = a.token_id + 1) FROM tokens a

SELECT token_id FROM tokens a WHERE c[0] > (SELECT avg(c[0]) FROM tokens b WHERE b.word = a.word)

SELECT token_id FROM tokens a
WHERE EXISTS (SELECT * FROM tokens b WHERE b.c[0] > a.c[0] + 3) OR c[4] IN (SELECT -h[0] FROM tokens)

WITH RECURSIVE walk(id, v) AS (
  SELECT token_id, u FROM tokens WHERE token_id = 0
  UNION ALL SELECT token_id, v + u FROM walk JOIN tokens ON token_id = id + 1 WHERE id < 4
) SELECT id, v[0] FROM walk
== SELECT token_id, (sum(u[0]) OVER (ORDER BY token_id))::FLOAT FROM tokens WHERE token_id < 5

SELECT v[0] FROM (SELECT c AS v FROM tokens UNION ALL SELECT h FROM tokens UNION ALL SELECT NULL)
== SELECT c[0] FROM tokens UNION ALL SELECT h[0] FROM tokens UNION ALL SELECT NULL

(SELECT token_id, c FROM tokens) UNION (SELECT token_id, h FROM tokens) ORDER BY c[0], 1 LIMIT 5
== FROM (SELECT token_id, c FROM tokens UNION SELECT token_id, h FROM tokens) ORDER BY c[0], 1 LIMIT 5

SELECT c[0] FROM tokens EXCEPT SELECT c[0] FROM tokens WHERE depth > 0

-- Vectors compare by value.
SELECT DISTINCT c[4:5] FROM tokens
== SELECT DISTINCT CASE WHEN c IS NOT NULL THEN [c[4]] END FROM tokens

SELECT count(*) FROM (SELECT DISTINCT * FROM (SELECT c[2:3] AS v FROM tokens))
== SELECT 2

SELECT v, count(*) FROM (SELECT c[2:3] AS v FROM tokens) GROUP BY v
== SELECT [c[2]], count(*) FROM tokens GROUP BY ALL

SELECT c[2:3] AS v, count(*) FROM tokens GROUP BY ALL
== SELECT [c[2]], count(*) FROM tokens GROUP BY ALL

SELECT c[2:3] FROM tokens INTERSECT SELECT c[2:3] FROM tokens WHERE token_id = 0
== SELECT [c[2]] FROM tokens WHERE token_id = 0

SELECT token_id, h FROM tokens ORDER BY h, 1 LIMIT 3

SELECT token_id, h FROM tokens ORDER BY 2, 1 LIMIT 3

SELECT token_id FROM tokens ORDER BY h DESC, 1 LIMIT 3

SELECT c = h, h <> h, c IS NULL, c IS NOT NULL, NOT (c - h) IS NULL, c[5] IS NOT NULL FROM tokens
== SELECT c = h, h <> h, c IS NULL, c IS NOT NULL, c IS NOT NULL, c[5] IS NOT NULL FROM tokens

-- Element-wise operations.
SELECT c - h, c + c, c * 2, 1.5 * -c, h / depth, abs(c - h) ** 2, greatest(h, 0), h > 0 FROM tokens
WHERE depth > 0 AND c IS NOT NULL
== SELECT EACH(7: c[#] - h[#] :), EACH(7: c[#] + c[#] :), EACH(7: c[#] * 2 :),
EACH(7: 1.5 * -c[#] :), EACH(7: h[#] / depth :), EACH(7: abs(c[#] - h[#]) ** 2 :),
EACH(7: greatest(h[#], 0) :), EACH(7: h[#] > 0 :) FROM tokens WHERE depth > 0 AND c IS NOT NULL

SELECT u - [1, 2, 3, 4], (u * (SELECT max(depth) FROM tokens))[1:3], u / list_max(u) FROM tokens
== SELECT EACH(4: u[#] - (# + 1) :), [u[1] * 4, u[2] * 4], EACH(4: u[#] / list_max(u) :) FROM tokens

SELECT CASE WHEN depth > 2 THEN c WHEN depth > 0 THEN h END, coalesce(c, h)[0],
if(depth > 1, c, NULL)[1], CASE depth WHEN 1 THEN c ELSE h END[0] FROM tokens
== SELECT CASE WHEN depth > 2 THEN c WHEN depth > 0 THEN h END, c[0], if(depth > 1, c[1], NULL),
CASE depth WHEN 1 THEN c[0] ELSE h[0] END FROM tokens

SELECT pos, avg(c - h), max(c * depth), corr(c, h), mad(u), sum(DISTINCT c)[4] FROM tokens GROUP BY pos
== SELECT pos, EACH(7: avg(c[#] - h[#]) :), EACH(7: max(c[#] * depth) :), EACH(7: corr(c[#], h[#]) :),
EACH(4: mad(u[#]) :), sum(DISTINCT c[4]) FROM tokens GROUP BY pos

SELECT avg(CASE WHEN depth > 1 THEN u END), avg(u * 2) FILTER (c[0] > 0) FROM tokens
== SELECT EACH(4: avg(u[#]) FILTER (depth > 1) :), EACH(4: avg(u[#] * 2) FILTER (c[0] > 0) :) FROM tokens

SELECT first(c ORDER BY h[0]), arg_max(c, score), any_value(u ORDER BY token_id DESC)[0] FROM tokens
== SELECT first(c ORDER BY h[0]), arg_max(c, score), any_value(u[0] ORDER BY token_id DESC) FROM tokens

-- Functions of a whole vector.
SELECT list_cosine_similarity(h, (SELECT h FROM tokens WHERE token_id = 5)), array_distance(u, [1, 0, 0, 1]),
h <=> h * 2 < 1e-6, u <-> u, len(c), list_sum(c), c.list_max(), tokens.c.list_min() FROM tokens
== SELECT list_cosine_similarity(h, (SELECT h FROM tokens WHERE token_id = 5)), list_distance(u, [1, 0, 0, 1]),
h = h, u <-> u, len(c), list_sum(c), list_max(c), list_min(c) FROM tokens

SELECT list_cosine_similarity(u * 0, u) FROM tokens
== SELECT NULL FROM tokens

SELECT token_id, unnest(u) FROM tokens

SELECT token_id, x FROM tokens, unnest(u) v(x)

SELECT word.upper(), c[0].abs(), {a: c[1]}.a FROM tokens

-- Windows.
SELECT c[3] - lag(c[3]) OVER (PARTITION BY sentence_id ORDER BY position) FROM tokens

SELECT c - lag(c) OVER w, lead(u, 2) OVER w, first_value(u) OVER w, lag(u IGNORE NULLS) OVER w,
lag(c, 1, h) OVER w FROM tokens WINDOW w AS (PARTITION BY sentence_id ORDER BY position)
== SELECT EACH(7: c[#] - lag(c[#]) OVER w :), lead(u, 2) OVER w, first_value(u) OVER w,
lag(u IGNORE NULLS) OVER w, lag(c, 1, h) OVER w
FROM tokens WINDOW w AS (PARTITION BY sentence_id ORDER BY position)

SELECT u - avg(u) OVER (PARTITION BY word), max(u) OVER (ORDER BY token_id ROWS 2 PRECEDING) FROM tokens
== SELECT EACH(4: u[#] - avg(u[#]) OVER (PARTITION BY word) :),
EACH(4: max(u[#]) OVER (ORDER BY token_id ROWS 2 PRECEDING) :) FROM tokens

SELECT corr(c[2], depth) OVER (PARTITION BY pos), rank() OVER w, last_value(c[5] IGNORE NULLS) OVER w
FROM tokens WINDOW w AS (ORDER BY h[0], token_id) QUALIFY ntile(3) OVER (ORDER BY c[0], token_id) = 1

-- Other syntax around a unit.
SELECT DISTINCT ON (pos) pos, token_id FROM tokens ORDER BY pos NULLS FIRST, c[0] DESC

SELECT percentile_cont(0.25) WITHIN GROUP (ORDER BY c[0]), string_agg(word, '|' ORDER BY h[0], token_id),
arg_max(DISTINCT c[4], depth * 1000 + token_id), list(c[0] ORDER BY token_id)[1] FROM tokens

SELECT c[0] NOT BETWEEN 0 AND 1, c[4] NOT IN (1, 2), -c[0] ** 2, c[0] - -1, 2 ^ c[0], @c[0],
c[0]::VARCHAR NOT LIKE '-%', c[5] IS DISTINCT FROM h[0], c[5] IS NOT NULL = true, c[4]::INT // 2,
try_cast(c[0] AS TINYINT), NOT c[0] > 0 IS NULL, c[0]::DECIMAL(6, 2), (c[0] > 0) IS NOT TRUE FROM tokens

SELECT n: c[0], /* a comment */ 'it''s; -- text' AS s, e'a\nb' -- another
FROM tokens WHERE word ~ 'c.t' AND c[0] < 9;

SELECT * FROM (PIVOT (SELECT split, pos, c FROM tokens) ON pos USING avg(c[0]) GROUP BY split) ORDER BY 1

PIVOT tokens ON pos IN ('NN', 'VB') USING max(c[0]) AS top, min(h[1]) AS low GROUP BY split

SELECT * FROM (SELECT pos, c FROM tokens) PIVOT (avg(c[0]) FOR pos IN ('NN', 'DT'))
== SELECT * FROM (SELECT pos, c[0] AS x FROM tokens) PIVOT (avg(x) FOR pos IN ('NN', 'DT'))

UNPIVOT (SELECT token_id, c[0] AS a, c[1] AS b FROM tokens) ON a, b

SELECT a.token_id, b.token_id FROM tokens a ASOF JOIN tokens b ON a.c[0] > b.c[0] WHERE a.c IS NOT NULL

SELECT COLUMNS('^(c|word)$') FROM tokens

SELECT max(COLUMNS('^(depth|score)$')), min(c[0] + 0) FROM tokens

SELECT c[0] FROM tokens; -- a comment after the end

-- Shapes that look as if they could be pushed down, and must not be.
SELECT count(*), avg(value) FROM activations WHERE layer = 'u' AND COLUMNS(*) IS NOT NULL

SELECT unit, avg(value) FROM activations WHERE layer = 'u' AND #1 > 100 GROUP BY unit

SELECT * REPLACE (abs(value) AS value) FROM activations WHERE layer = 'u' ORDER BY value DESC LIMIT 3

SELECT unit, token_id, row_number() OVER (PARTITION BY unit ORDER BY value DESC, token_id) AS position
FROM activations WHERE layer = 'u' QUALIFY position <= 2

SELECT token_id, unlist(if(depth = 0, [1], [])) FROM activations WHERE layer = 'u' AND unit = 0
ORDER BY value DESC LIMIT 5

SELECT pos, grouping(pos), avg(c[0]) FROM tokens GROUP BY pos

SELECT COLUMNS('pos$'), avg(c[0]) FROM tokens GROUP BY ALL

PIVOT activations ON layer USING avg(value) GROUP BY unit

-- Missing stays missing, and NaN is no maximum.
SELECT top_unit((c - c[2]) / (c - c[2]) * h[0:7]), greatest(u, 0)[0] FROM tokens
== SELECT list_position(h, list_max([h[0], h[1], h[3], h[4], if(c[5] IS NULL, NULL, h[5]),
if(c[6] IS NULL, NULL, h[6])])) + if(h IS NULL, NULL, -1), if(u IS NULL, NULL, greatest(u[0], 0))
FROM tokens

SELECT list_cosine_similarity(u, avg(u) OVER (ORDER BY token_id ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING))
FROM tokens
== SELECT list_cosine_similarity(u::DOUBLE[], lag(u) OVER (ORDER BY token_id)) FROM tokens

-- Vectors beside lists and decimals.
SELECT u * w, u + list_value(1, 0, 0, depth), u = [1, 2, 3, 4], (u > 0)::INT * 0.5, u[depth::HUGEINT % 4]
FROM tokens, (SELECT [1, 0, 0, 2] w)
== SELECT EACH(4: u[#] * w[# + 1] :), [u[0] + 1, u[1], u[2], u[3] + depth], u = [1, 2, 3, 4],
EACH(4: (u[#] > 0)::INT * 0.5 :), u[depth % 4 + 1] FROM tokens, (SELECT [1, 0, 0, 2] w)

SELECT u - h[0:4]::FLOAT[], u * (SELECT [1, 0, 0, 2]), u * (range(4)) FROM tokens
== SELECT EACH(4: u[#] - h[#] :), [u[0], u[1] * 0, u[2] * 0, u[3] * 2], EACH(4: u[#] * # :) FROM tokens

-- Sorting through stars and by position.
SELECT * REPLACE (-u AS u) FROM tokens ORDER BY u LIMIT 2
== SELECT * REPLACE (EACH(4: -u[#] :) AS u) FROM tokens WHERE u IS NOT NULL ORDER BY u LIMIT 2

SELECT u, token_id FROM tokens ORDER BY #1, 2 LIMIT 5

SELECT depth, * FROM tokens ORDER BY 11, 2 LIMIT 5

SELECT * FROM tokens a JOIN tokens b ON a.token_id = b.token_id + 1 ORDER BY 1

SELECT c[0] FROM tokens UNION SELECT h[0] FROM tokens ORDER BY c[0]

SELECT sum(x) FROM activations a, LATERAL (SELECT a.value * 2 AS x)

SELECT unit, avg(x) FROM activations, (SELECT value + unit AS x) WHERE layer = 'u' GROUP BY unit

WITH r AS (
  SELECT value, row_number() OVER (PARTITION BY unit ORDER BY value) AS n FROM activations WHERE layer = 'u'
) SELECT value - (SELECT avg(value) FROM r) FROM r WHERE n = 1

-- Bounds that only look as if they were on the rank, and ranked queries with a second reader.
SELECT (SELECT sum(value) FROM (
  SELECT *, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn FROM activations WHERE layer = 'u'
) i WHERE o.rn <= 2) FROM range(1) o(rn)

SELECT (SELECT sum(value) FROM (
  SELECT value, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn FROM activations
  WHERE layer = 'u' QUALIFY o.rn <= 2
)) FROM range(1) o(rn)

SELECT sum(value) FROM (
  SELECT value, {'rn': 1} AS s, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn
  FROM activations WHERE layer = 'u'
) WHERE s.rn <= 2

SELECT sum(value) FROM (
  SELECT value, depth AS rn, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn
  FROM activations WHERE layer = 'u'
) WHERE rn <= 2

SELECT sum(value) FROM (
  SELECT *, depth, row_number() OVER (PARTITION BY unit ORDER BY value DESC) depth_1
  FROM activations WHERE layer = 'u'
) WHERE depth_1 <= 2

SELECT sum(value) FROM (
  SELECT value, depth AS rn, depth AS rn, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn_1
  FROM activations WHERE layer = 'u'
) WHERE rn_1 <= 2

WITH r AS (
  SELECT *, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn FROM activations WHERE layer = 'u'
) SELECT DISTINCT (SELECT sum(value) FROM query_table('r')) FROM r WHERE rn <= 2

WITH r AS (
  SELECT *, row_number() OVER (PARTITION BY unit ORDER BY value DESC) rn FROM activations WHERE layer = 'u'
) SELECT DISTINCT (SELECT sum(value) FROM query('FROM r')) FROM r WHERE rn <= 2

SELECT (SELECT sum(token_id) FROM (
  SELECT token_id FROM activations WHERE layer = 'u' ORDER BY o.value DESC, token_id, unit LIMIT 9
)) FROM range(1) o(value)

SELECT token_id, -value AS value FROM activations WHERE layer = 'u' ORDER BY value DESC LIMIT 3

-- A label keeps its collation.
SELECT arg_max(w, c[0]) = 'THE', arg_min(w, c[1], 2)[1] = 'THE'
FROM (SELECT word COLLATE NOCASE AS w, c FROM tokens WHERE lower(word) = 'the')

-- Comparisons as the keys of grouping sets.
SELECT token_id > 2, avg(c[0]) FROM tokens GROUP BY ROLLUP(token_id > 2)

SELECT depth = 1, pos IS NULL OR depth > 3, avg(c[0]) FROM tokens
GROUP BY CUBE(depth = 1, pos IS NULL OR depth > 3)

SELECT depth > 1, pos, split, avg(c[0]) FROM tokens
GROUP BY GROUPING SETS (depth > 1, (depth > 1, pos), ROLLUP((pos, split)), ())

-- The whole row holds the unit and the value.
SELECT unit, count(value) FROM activations a WHERE layer = 'u' AND struct_extract(a, 'value') > 0 GROUP BY unit

SELECT c[0] FROM tokens SEMI JOIN (SELECT 3 AS token_id, [1, 2] AS c) USING (token_id)

SELECT * FROM query('SELECT token_id, c[0] FROM tokens')

-- An expression leaves a subquery unevaluated.
SELECT *, 1 AS d FROM (SELECT token_id, u * depth AS d FROM tokens) ORDER BY token_id DESC LIMIT 3
== SELECT token_id, EACH(4: u[#] * depth :), 1 FROM tokens ORDER BY token_id DESC LIMIT 3

SELECT DISTINCT * FROM (SELECT sign(u[0:2]) * (depth > 9)::INT AS d FROM tokens)
== SELECT DISTINCT EACH(2: sign(u[#]) * (depth > 9)::INT :) FROM tokens

SELECT d, count(*) FROM (SELECT u[0:2] > 0 AS d FROM tokens) GROUP BY d
== SELECT EACH(2: u[#] > 0 :), count(*) FROM tokens GROUP BY ALL

WITH t AS (SELECT u + 1 AS d, d * score AS e FROM tokens WHERE token_id < 9)
SELECT e[1:3] FROM t UNION SELECT d[0:2] FROM t
== WITH t AS (FROM tokens WHERE token_id < 9)
SELECT [(u[1] + 1) * score, (u[2] + 1) * score] FROM t UNION SELECT [u[0] + 1, u[1] + 1] FROM t

-- Where compiled code meets a NaN or an infinity, DuckDB answers.
SELECT token_id, isnan(list_sum(u / depth)), isinf(list_max(u / depth)) FROM tokens
== SELECT token_id, isnan(list_sum(EACH(4: u[#] / depth :))), isinf(list_max(EACH(4: u[#] / depth :)))
FROM tokens WHERE u IS NOT NULL UNION ALL SELECT token_id, NULL, NULL FROM tokens WHERE u IS NULL

-- The same text, with other types.
SELECT (SELECT max(list_sum(u * x)) FROM tokens, (SELECT 3 AS x)),
(SELECT max(list_sum(u * x)) FROM tokens, (SELECT 0.5::DOUBLE AS x))
== SELECT max(list_sum(EACH(4: u[#] * 3 :))), max(list_sum(EACH(4: u[#] * 0.5::DOUBLE :))) FROM tokens
