-- On sparse layers. After `~~` comes how EXPLAIN says that they are read.

SELECT pos, avg(c), stddev(c), corr(c, score), min(c, 3), quantile_cont(c, [0.1, 0.5, 0.9]) FROM tokens GROUP BY pos
== SELECT pos, EACH(7: avg(c[#]) :), EACH(7: stddev(c[#]) :), EACH(7: corr(c[#], score) :), EACH(7: min(c[#], 3) :), EACH(7: quantile_cont(c[#], [0.1, 0.5, 0.9]) :) FROM tokens GROUP BY pos
~~ pushed down: non-zeros

SELECT layer, unit, sum(exp(value)), median(1 - abs(value)), max(cos(value), 4), regr_syy(depth, value + 1) FROM activations WHERE layer <> 'h' GROUP BY ALL
~~ pushed down: non-zeros

SELECT unit, word, count(*), avg(depth), corr(value, score), median(value) FROM activations WHERE layer = 'c' AND value > 0 GROUP BY ALL
~~ pushed down: non-zeros

SELECT unit, word, count(*), regr_avgx(value, score), corr(value, depth), quantile_disc(value, 0.3) FROM activations WHERE layer = 'c' AND value <= 0 GROUP BY ALL
~~ pushed down: non-zeros

SELECT unit, avg(value * score), var_pop(CASE WHEN value > 0 THEN value WHEN depth > 1 THEN 0 END), count(value IS NULL OR NULL) FROM activations WHERE layer = 'c' GROUP BY unit
~~ pushed down: non-zeros

SELECT layer, count(*), count(value), count(*) FILTER (value > 0), sum(value), avg(abs(value)), min(value), max(value), stddev(value), var_pop(value) FILTER (depth > 1) FROM activations GROUP BY layer HAVING count(depth) > 0
~~ pushed down: non-zeros

SELECT count(*), avg(value), var_samp(value), count_if(value < 0) FROM activations WHERE layer = 'c' AND value <= 0 AND pos = 'NN'
~~ pushed down: non-zeros

SELECT count(*), sum(value), avg(value), max(value), stddev_pop(value) FROM activations WHERE layer = 'c' AND depth < 0
~~ pushed down: non-zeros

SELECT avg(value), count(DISTINCT word) FROM activations WHERE layer = 'c'
~~ streamed: dense blocks

SELECT label, avg(u), median(u) FROM spans JOIN tokens ON token_id BETWEEN first_token AND last_token GROUP BY label
== SELECT label, EACH(4: avg(u[#]) :), EACH(4: median(u[#]) :) FROM spans JOIN tokens ON token_id BETWEEN first_token AND last_token GROUP BY label
~~ pushed down: non-zeros

SELECT unit, avg(value + depth), sum(coalesce(value, 1)) FROM activations WHERE layer = 'c' GROUP BY unit
~~ pushed down: dense blocks

SELECT avg(c - h), corr(h, c) FROM tokens
== SELECT EACH(7: avg(c[#] - h[#]) :), EACH(7: corr(h[#], c[#]) :) FROM tokens
~~ pushed down: dense blocks

SELECT count(c[5]), corr(c[5], depth), median(c[5]) FROM tokens
~~ pushed down: index

SELECT pos, count(*), avg(depth) FROM activations WHERE layer = 'c' AND unit = 5 AND value <> 0 GROUP BY pos
~~ pushed down: index

SELECT token_id, word, value FROM activations WHERE layer = 'c' AND unit = 5 ORDER BY value DESC, token_id LIMIT 40
~~ pushed down: index

SELECT token_id, value FROM activations WHERE layer = 'c' AND unit = 6 ORDER BY value, token_id LIMIT 5
~~ pushed down: index

SELECT unit, token_id, value FROM activations WHERE layer = 'c' AND value > 0 AND pos = 'NN' QUALIFY rank() OVER (PARTITION BY unit ORDER BY value DESC) <= 5
~~ pushed down: non-zeros

SELECT * FROM activations WHERE sentence_id = 2 AND abs(value) > 0.2
~~ streamed: non-zeros

SELECT a.unit, b.unit, count(*) FROM activations a JOIN activations b USING (token_id, layer) WHERE a.layer = 'c' AND b.layer = 'c' AND a.value > 0 AND b.value > 0 AND a.unit < b.unit GROUP BY ALL
~~ streamed: non-zeros

SELECT token_id, value FROM activations WHERE layer = 'c' AND unit IN (SELECT min(depth) + 5 FROM tokens) AND value < 0
~~ streamed: non-zeros

SELECT token_id, unit FROM activations WHERE layer = 'c' AND (value > 1 OR value IS NULL)
~~ streamed: dense blocks

SELECT token_id, unit FROM activations WHERE layer = 'c' AND (value > 1 OR depth = 0)
~~ streamed: dense blocks

SELECT count(*), count(a.value) FROM sentences s LEFT JOIN activations a ON a.token_id = s.sentence_id AND a.layer = 'u' WHERE coalesce(a.value, 0) <> 0
~~ streamed: dense blocks

SELECT token_id, word, c[5] FROM tokens t WHERE t.c[5] > 0 AND depth > 0
~~ streamed: index

SELECT token_id, c[5] AS x FROM tokens ORDER BY x DESC, token_id LIMIT 30 OFFSET 2
~~ streamed: index

SELECT token_id FROM tokens ORDER BY c[6], token_id LIMIT 4
~~ streamed: index

SELECT token_id FROM tokens ORDER BY c[0], word, token_id LIMIT 50
~~ streamed: index

SELECT token_id FROM tokens WHERE c IS NULL
~~ streamed: non-zeros

SELECT count(*) FROM tokens WHERE c[5] >= 0 AND NOT u[1] < 0
~~ streamed: index

SELECT count(*), count(t.word) FROM spans LEFT JOIN tokens t ON token_id = last_token WHERE c[0] > 0 OR c[0] IS NULL
~~ streamed: index

SELECT token_id, list_sum((c <> 0)::INT), list_avg(exp(c)), list_min(c[1:6] * depth), list_stddev_pop(u), list_count(c) FROM tokens
== SELECT token_id, list_sum(EACH(7: (c[#] <> 0)::INT :)), list_avg(EACH(7: exp(c[#]) :)), list_min(EACH(5: (c[2:6])[#+1] * depth :)), list_stddev_pop(u), list_count(c) FROM tokens
~~ streamed: non-zeros

SELECT token_id, top_unit(c), top_unit(-abs(c[3:7])) FROM tokens
== SELECT token_id, if(c IS NOT NULL, list_position(c, list_max(c)) - 1, NULL), if(c IS NOT NULL, list_position(a, list_max(a)) - 1, NULL) FROM (SELECT *, [-abs(x) FOR x IN c[4:7]] AS a FROM tokens)
~~ streamed: non-zeros

SELECT token_id, list_dot_product(u, [1, -2, 0, 4]), list_distance(u, [0, 0, 0, 0.1]), list_cosine_similarity(u, h[0:4]), list_sum(u * c[0:4]) FROM tokens
== SELECT token_id, list_dot_product(u, [1, -2, 0, 4]), list_distance(u, [0, 0, 0, 0.1]), list_cosine_similarity(u, h[1:4]), list_sum(EACH(4: u[#] * c[#] :)) FROM tokens
~~ streamed: non-zeros

SELECT token_id, list_max(u - [1, -2, 0, 4]) FROM tokens
== SELECT token_id, list_max([u[0] - 1, u[1] + 2, u[2], u[3] - 4]) FROM tokens
~~ streamed: dense blocks
