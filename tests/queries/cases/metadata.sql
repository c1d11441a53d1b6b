SELECT 1 + 1

VALUES (1, 'a'), (2, NULL)

SELECT word, count(*) AS c, avg(depth) u FROM tokens GROUP BY word ORDER BY c, word

SELECT c, h[1] FROM (SELECT count(*) AS c, [1, 2] AS h FROM tokens)
== SELECT 150, 1

SELECT * EXCLUDE (c, h, u) FROM tokens

SELECT word FROM (SELECT * FROM tokens) WHERE depth = 1

SELECT count(*) FROM tokens NATURAL JOIN sentences

SELECT count(*), count(DISTINCT (layer, unit)) FROM activations

SELECT layer, max(unit) FROM activations WHERE pos = 'NN' GROUP BY layer

SELECT * FROM sentences JOIN spans USING (sentence_id)

-- An undefined statistic is NULL, and so sorts last.
SELECT corr(depth, 1), regr_slope(depth, 1), corr(depth, score) FROM tokens

SELECT k, corr(depth, k * position) AS r FROM tokens, range(2) v(k) GROUP BY k ORDER BY r DESC LIMIT 1
== SELECT 1, corr(depth, position) FROM tokens

PIVOT tokens ON pos USING count(*) GROUP BY split ORDER BY split

SELECT max(COLUMNS('^(depth|score)$')), 5!, 'ab' ^@ 'a' FROM tokens

SELECT #5, list_transform([1], lambda c: c + 1) FROM tokens

SELECT word FROM tokens WHERE word IN ('it''s', 'The') AND score > 0 AND pos IS DISTINCT FROM 'NN'

SELECT token_id FROM tokens WHERE score <> 'NaN'::DOUBLE AND NOT (depth BETWEEN 1 AND 3)

SELECT column_name, column_type FROM (DESCRIBE tokens) WHERE column_name IN ('c', 'u', 'depth')
== VALUES ('c', 'FLOAT[7]'), ('u', 'FLOAT[4]'), ('depth', 'INTEGER')

SELECT column_type FROM (DESCRIBE SELECT avg(c), c[0], (c > 0)[0:2] FROM tokens GROUP BY 2, 3)
== VALUES ('DOUBLE[7]'), ('FLOAT'), ('BOOLEAN[2]')

SELECT column_name, min FROM (SUMMARIZE tokens)
== SELECT column_name, min FROM (SUMMARIZE SELECT * EXCLUDE (c, h, u) FROM tokens)

SELECT token_id, span_depth(token_id, 'VP') FROM tokens
== SELECT token_id, count(label) FROM tokens
LEFT JOIN spans ON label = 'VP' AND token_id BETWEEN first_token AND last_token GROUP BY token_id

SELECT token_id, context(token_id, width := 1) FROM tokens
== SELECT token_id, concat_ws(' ', lag(word) OVER w, concat('[', word, ']'), lead(word) OVER w)
FROM tokens WINDOW w AS (PARTITION BY sentence_id ORDER BY position)

SHOW TABLES

SELECT context(NULL), context(150), context(-1), span_depth(NULL, 'NP'), span_depth(1, NULL),
context(token_id := 1, width := NULL)
== SELECT NULL, NULL, NULL, NULL, NULL, NULL
