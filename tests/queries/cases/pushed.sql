-- The three headline queries.
SELECT corr(c[3], depth) FROM tokens

SELECT word, avg(u) AS u FROM tokens GROUP BY word
== SELECT word, EACH(4: avg(u[#]) :) FROM tokens GROUP BY word

SELECT unit, corr(value, depth) AS r FROM activations WHERE layer = 'c' AND unit < 6
GROUP BY unit ORDER BY abs(r) DESC LIMIT 5
== SELECT unit, nullif(corr(value, depth), 'NaN') AS r FROM activations
WHERE layer = 'c' AND unit < 6 GROUP BY unit ORDER BY abs(r) DESC LIMIT 5

-- Every aggregate.
SELECT layer, unit, count(value), count(*), sum(value), avg(value), mean(value), min(value),
max(value), var_pop(value), var_samp(value), variance(value), stddev(value), stddev_pop(value),
stddev_samp(value) FROM activations GROUP BY layer, unit

SELECT unit, pos, corr(value, score), covar_pop(score, value), covar_samp(value, score),
regr_count(value, score), regr_avgx(value, score), regr_avgy(value, score),
regr_sxx(value, score), regr_syy(value, score), regr_sxy(value, score), regr_slope(value, score),
regr_intercept(value, score), regr_r2(value, score) FROM activations WHERE layer = 'c' GROUP BY ALL

SELECT unit, regr_avgx(depth, value), regr_avgy(depth, value), regr_sxx(depth, value),
regr_syy(depth, value), regr_slope(depth, value), regr_intercept(depth, value),
regr_r2(depth, value) FROM activations WHERE layer = 'c' GROUP BY unit

SELECT unit, corr(value, 1), regr_slope(value, 1), regr_r2(value, 1), regr_r2(1, value),
regr_intercept(value, 1) FROM activations WHERE layer = 'c' GROUP BY unit

SELECT unit, arg_max(word, value), arg_min(token_id, value), max_by(score, value, 3),
min_by(word, value, 200), max(value, 2), min(value, 3) FROM activations WHERE layer = 'h' GROUP BY 1

SELECT unit, median(value), quantile_cont(value, 0.3), quantile_disc(value, 0.3),
quantile(value, [0, 0.1, 0.5, 1]), quantile_cont(value, [0.25, 7.5e-1]), quantile_disc(value, 7e-1)
FROM activations WHERE layer = 'c' GROUP BY unit, split

-- Conditions on values. 0.1 is compared as a FLOAT and 1e-1 as a DOUBLE.
SELECT unit, avg((value > 0)::INT), sum((value <= 0.1)::INT), count_if(value = 0.1),
count_if(value = 1e-1), sum(value <> 1), avg((0 >= value)::DOUBLE), count_if(value < 0.1),
count(*) FILTER (value >= 1), avg((value BETWEEN -1 AND 0.1)::INT), avg((abs(value) > 1)::INT),
max(abs(value)), avg(value::DOUBLE), corr((value > 0)::INT, depth), max((value > 1)::INT)
FROM activations WHERE layer = 'c' GROUP BY unit

SELECT avg(c[2]), count_if(c[2]::DOUBLE > 0.1), count_if(c[2] > 0.1) FROM tokens

SELECT pos, avg((c > 0)::INT), count(c), min(c), max(c), stddev(c) FROM tokens GROUP BY pos
== SELECT pos, EACH(7: avg((c[#] > 0)::INT) :), EACH(7: count(c[#]) :), EACH(7: min(c[#]) :),
EACH(7: max(c[#]) :), EACH(7: stddev(c[#]) :) FROM tokens GROUP BY pos

SELECT corr(c, depth), arg_max(word, h), median(u), max(u, 2) FROM tokens
== SELECT EACH(7: corr(c[#], depth) :), EACH(7: arg_max(word, h[#]) :), EACH(4: median(u[#]) :),
EACH(4: max(u[#], 2) :) FROM tokens

-- Subsets of units.
SELECT avg(c[1:5]), sum(c[-2:]), max(c[1:7:2]), avg(c[-7]) FROM tokens
== SELECT [avg(c[1]), avg(c[2]), avg(c[3]), avg(c[4])], [sum(c[5]), sum(c[6])],
[max(c[1]), max(c[3]), max(c[5])], avg(c[0]) FROM tokens

SELECT layer, unit, avg(value) FROM activations
WHERE layer IN ('c', 'u') AND (unit IN (0, 2, 5) OR (layer = 'u' AND unit % 2 = 1)) GROUP BY ALL

SELECT avg(value), count(*) FROM activations WHERE layer = 'h' AND unit = 4

SELECT layer, avg(value) FROM activations WHERE unit = 3 GROUP BY layer

SELECT unit, avg(value) FROM activations WHERE layer LIKE 'u%' GROUP BY unit

SELECT a.unit, avg(a.value) FROM activations a WHERE a.layer = 'h' AND a.unit IN (
  SELECT unit FROM activations WHERE layer = 'h' GROUP BY unit ORDER BY max(value) LIMIT 2
) GROUP BY a.unit

-- Filters, keys and what follows the grouping.
SELECT avg(c[0]) FILTER (WHERE pos = 'NN') - avg(c[0]) FILTER (WHERE pos = 'VB') AS d,
count(*) FILTER (WHERE pos = 'NN'), sum(c[1]) FILTER (WHERE false) FROM tokens

SELECT lower(word) AS w, depth > 2, count(*) AS n, avg(h[1]), avg(score), count(DISTINCT pos)
FROM tokens WHERE split = 'train' GROUP BY w, 2 HAVING n > 2 AND max(h[0]) > 0 ORDER BY w, 2

SELECT upper(lower( T.word )) || '!', avg(H[1]) FROM tokens t GROUP BY LOWER(word)
== SELECT upper(lower(word)) || '!', avg(h[1]) FROM tokens GROUP BY lower(word)

SELECT depth + 1 AS depth, avg(c[0]) FROM tokens GROUP BY depth HAVING depth > 1 ORDER BY -depth

SELECT -depth AS depth, avg(c[0]) FROM tokens GROUP BY depth ORDER BY depth

SELECT word, avg(score) AS score, avg(c[0]) FROM tokens GROUP BY word HAVING score > 0

SELECT avg(c[0]) FROM tokens GROUP BY word ORDER BY min(token_id)

SELECT DISTINCT count(c[0]) > 15 FROM tokens GROUP BY word

SELECT layer, unit, max(value) AS m, rank() OVER (PARTITION BY layer ORDER BY m DESC) AS r
FROM activations GROUP BY layer, unit QUALIFY r <= 2

SELECT unit, sum(sum(value)) OVER (ORDER BY unit) FROM activations WHERE layer = 'u' GROUP BY unit

SELECT word, avg(u) AS u FROM tokens GROUP BY word HAVING u[0] > -0.3 ORDER BY u[3]
== SELECT word, EACH(4: avg(u[#]) :) FROM tokens GROUP BY word HAVING avg(u[0]) > -0.3
ORDER BY avg(u[3])

SELECT word, avg(u) FROM tokens GROUP BY ALL ORDER BY ALL
== SELECT word, EACH(4: avg(u[#]) :) FROM tokens GROUP BY ALL ORDER BY ALL

SELECT avg(c)[1], (avg(c) - avg(h))[0], top_unit(avg(h)), avg(c[0:2]) * 2 FROM tokens
== SELECT avg(c[1]), avg(c[0]) - avg(h[0]),
list_position(EACH(7: avg(h[#]) :), list_max(EACH(7: avg(h[#]) :))) - 1,
[avg(c[0]) * 2, avg(c[1]) * 2] FROM tokens

SELECT avg(c[0]), count(DISTINCT c[4]), mode(pos ORDER BY token_id) IS NULL, avg(c - h) FROM tokens
== SELECT avg(c[0]), count(DISTINCT c[4]), false, EACH(7: avg(c[#] - h[#]) :) FROM tokens

-- Units as targets, keys and filters.
SELECT c[4] > 0 AS up, corr(c[0], h[5]), avg(u[1]) FROM tokens WHERE h[0] < 1 GROUP BY up

-- Empty selections.
SELECT avg(c[0]), count(c[0]), count(*), max(c[0], 2), median(c[0]), regr_count(c[0], depth)
FROM tokens WHERE word = 'absent'

SELECT avg(c), count(u) FROM tokens WHERE false
== SELECT NULL, [0, 0, 0, 0]

SELECT word, avg(c[0]), median(c[0]), max(c[0]), corr(c[0], depth) FROM tokens WHERE depth > 9
GROUP BY word

SELECT unit, avg(value) FROM activations WHERE layer = 'c' AND depth > 9 GROUP BY unit

SELECT unit, avg(value), count(*) FROM activations WHERE layer = 'c' AND depth > 9 GROUP BY unit

-- Joins.
SELECT s.label, count(*), avg(t.c[0]), stddev(t.c[5]) FROM tokens t
JOIN spans s ON t.token_id BETWEEN s.first_token AND s.last_token GROUP BY s.label

SELECT unit, good, corr(value, depth) FROM activations JOIN sentences USING (sentence_id)
WHERE layer = 'u' GROUP BY unit, good

SELECT unit, label, avg(value), count(*) FROM spans, activations
WHERE layer = 'u' AND token_id = last_token GROUP BY unit, label

SELECT unit, label, avg(value) FROM activations LEFT JOIN spans ON token_id = last_token
WHERE layer = 'u' GROUP BY unit, label

SELECT label, count(*), count(c[0]), avg(c[0]) FROM spans
LEFT JOIN tokens ON token_id = last_token AND pos = 'NN' GROUP BY label

SELECT avg(c[0]) FROM tokens SEMI JOIN spans ON token_id = first_token

SELECT a.pos, corr(a.h[0], b.depth), avg(b.u[2]) FROM tokens a
JOIN tokens b ON b.token_id = a.token_id + 1 AND b.c[0] > a.c[0] GROUP BY a.pos

SELECT avg(c[0]) FROM (tokens JOIN sentences USING (sentence_id)) WHERE good

SELECT unit, avg(value) FROM activations
WHERE layer = 'u' AND sentence_id IN (SELECT sentence_id FROM sentences WHERE good) GROUP BY unit

-- Through CTEs and subqueries.
WITH t AS (SELECT *, lead(pos) OVER (PARTITION BY sentence_id ORDER BY position) AS next FROM tokens)
SELECT next, avg(c[1]) FROM t GROUP BY next

SELECT avg(x[1]), max(before[0]) FROM (SELECT c[2:5] AS x, lag(h) OVER (ORDER BY token_id) AS before FROM tokens)
== SELECT avg(c[3]), max(h[0]) FILTER (token_id < 149) FROM tokens

WITH m AS (SELECT word, avg(u) AS v FROM tokens GROUP BY word)
SELECT a.word, b.word, list_cosine_similarity(a.v, b.v), a.v[0], (a.v - b.v)[3] FROM m a, m b
== WITH m AS (SELECT word, EACH(4: avg(u[#]) :) AS v FROM tokens GROUP BY word)
SELECT a.word, b.word, list_cosine_similarity(a.v, b.v), a.v[1], a.v[4] - b.v[4] FROM m a, m b

SELECT avg(v), max(v[0]) FROM (SELECT avg(u) AS v FROM tokens GROUP BY word)
== SELECT [avg(v[1]), avg(v[2]), avg(v[3]), avg(v[4])], max(v[1])
FROM (SELECT EACH(4: avg(u[#]) :) AS v FROM tokens GROUP BY word)

SELECT token_id, u - (SELECT avg(u) FROM tokens), c[0] > (SELECT avg(c[0]) FROM tokens) FROM tokens
== SELECT token_id, EACH(4: u[#] - (SELECT avg(u[#]) FROM tokens) :),
c[0] > (SELECT avg(c[0]) FROM tokens) FROM tokens

SELECT 'c', avg(c[0:4]) FROM tokens UNION ALL SELECT 'u', avg(u) FROM tokens ORDER BY 1
== SELECT 'c', EACH(4: avg(c[#]) :) FROM tokens UNION ALL SELECT 'u', EACH(4: avg(u[#]) :) FROM tokens
ORDER BY 1

WITH tokens AS (SELECT * FROM tokens WHERE depth > 1) SELECT avg(c[0]) FROM tokens

-- Top k per unit.
SELECT layer, unit, word, value FROM activations
QUALIFY row_number() OVER (PARTITION BY layer, unit ORDER BY value DESC, token_id) <= 3

SELECT * FROM activations WHERE layer = 'c' AND depth > 0
QUALIFY row_number() OVER (PARTITION BY unit ORDER BY value, token_id DESC) < 4

SELECT unit, token_id, rank() OVER (PARTITION BY unit ORDER BY value DESC) AS r FROM activations
WHERE layer = 'c' QUALIFY r <= 2

SELECT * FROM (
  SELECT unit, word, value, row_number() OVER (PARTITION BY unit ORDER BY value DESC) AS n
  FROM activations WHERE layer = 'h'
) WHERE n <= 2 AND word <> 'the'

SELECT layer, unit, token_id, value FROM activations WHERE layer <> 'c'
ORDER BY value DESC LIMIT 4 OFFSET 2

SELECT unit, value FROM activations WHERE layer = 'c' AND depth > 9 ORDER BY value LIMIT 4

SELECT sum((c[2] BETWEEN 0e0 AND 0.1)::INT), sum((c[2] BETWEEN 0 AND 0.1)::INT) FROM tokens

SELECT t.sentence_id, sentence_id, avg(c[0]) FROM tokens t
FULL JOIN (SELECT 500 AS sentence_id) USING (sentence_id) GROUP BY ALL

SELECT geomean(depth + 1), wavg(depth, 2) FROM tokens GROUP BY depth HAVING avg(c[0]) > -9

WITH r AS (
  SELECT value, row_number() OVER (PARTITION BY unit ORDER BY value) AS n FROM activations WHERE layer = 'u'
) SELECT value FROM r WHERE n = 2

SELECT union_extract(arg_max(union_value(k := depth), c[0]), 'k') FROM tokens WHERE depth > 99

-- The rank's name, as the one reader of the ranked query may spell it.
SELECT i.unit, i.value FROM (
  SELECT *, row_number() OVER (PARTITION BY a.unit ORDER BY a.value DESC) rn FROM activations a WHERE layer = 'u'
) i WHERE I.RN <= 2

WITH r AS (
  SELECT *, rank() OVER (PARTITION BY unit ORDER BY value) rn FROM activations WHERE layer = 'u'
) SELECT (SELECT sum(value) FROM r x WHERE rn <= 2) FROM range(3) o(rn)

-- Collations.
SELECT lower(w), avg(c[0]), count(*) FROM (SELECT word COLLATE NOCASE AS w, c FROM tokens) GROUP BY w

SELECT avg(c[0]) FROM (SELECT word COLLATE NOCASE AS w, c FROM tokens) GROUP BY w HAVING w = 'THE'

SELECT max(w) = 'THE', count(DISTINCT w), avg(c[0]) FROM (SELECT word COLLATE NOCASE AS w, c FROM tokens)

SELECT arg_max(depth, c[0]) FROM tokens WHERE word COLLATE NOCASE = 'THE'

-- A query in a string, or a table's name in one.
SELECT avg(c[0]) FROM query_table('tokens')

SELECT avg(c[0]) FROM query('SELECT c FROM tokens WHERE depth > 1')

SELECT count(c[0] + 0) <= 20, count(*) FROM tokens USING SAMPLE 20 ROWS

SELECT avg(greatest(u, 0)), avg((u > 0 AND u < 1)::INT) FROM tokens
== SELECT EACH(4: avg(greatest(u[#], 0)) :), EACH(4: avg((u[#] > 0 AND u[#] < 1)::INT) :)
FROM tokens WHERE u IS NOT NULL

-- Expressions, and conditions on value.
SELECT pos, avg(c - h), max(c * depth), corr(c, h) FROM tokens GROUP BY pos
== SELECT pos, EACH(7: avg(c[#] - h[#]) :), EACH(7: max(c[#] * depth) :), EACH(7: corr(c[#], h[#]) :)
FROM tokens GROUP BY pos

SELECT unit, count(*), avg(depth), arg_max(token_id, value), sum(value) FILTER (value < 1.5)
FROM activations WHERE layer = 'h' AND value > 1 GROUP BY unit

SELECT unit, pos, count(*) FROM activations WHERE layer = 'c' AND value IS NULL GROUP BY ALL

SELECT count(*), avg(value) FROM activations WHERE layer = 'c' AND unit = 1 AND value > 99

SELECT unit, corr(value, 1 / (token_id - 13)) FROM activations
WHERE layer = 'h' AND value > 0 GROUP BY unit

SELECT unit, avg(ln(value)) FROM activations WHERE layer = 'h' AND value > 0 GROUP BY unit

WITH m AS (SELECT pos, avg(u) AS mean FROM tokens GROUP BY pos)
SELECT stddev(u - mean) FROM tokens LEFT JOIN m USING (pos)
== WITH m AS (SELECT pos, EACH(4: avg(u[#]) :) AS mean FROM tokens GROUP BY pos)
SELECT [stddev(u[0] - mean[1]), stddev(u[1] - mean[2]), stddev(u[2] - mean[3]),
stddev(u[3] - mean[4])] FROM tokens LEFT JOIN m USING (pos)

SELECT avg(d), count(d) FROM range(140, 160) LEFT JOIN (SELECT token_id, depth - u AS d FROM tokens)
ON token_id = range
== SELECT EACH(4: avg(depth - u[#]) :), EACH(4: count(depth - u[#]) :) FROM tokens WHERE token_id >= 140

SELECT avg(coalesce(b.h[0], a.h[1])), avg(a.h[1] - b.h[1])
FROM tokens a LEFT JOIN tokens b ON b.token_id = a.token_id + 100

SELECT avg(c[0]) FILTER (word <> 'over'), max(h[1]) FROM tokens WHERE word IS DISTINCT FROM 'over'

-- No value meets WHERE at the token where the logarithm would fail.
SELECT unit, avg((pos = 'NN')::INT), max(value * ln(abs(token_id - 13))) FROM activations
WHERE layer = 'h' AND value > 0 GROUP BY unit

SELECT unit, avg(atan2(value::INT, -1)) FROM activations WHERE layer = 'h' GROUP BY unit
