CREATE TABLE customers (
    id      integer PRIMARY KEY,
    name    varchar(100) NOT NULL,
    country char(2) NOT NULL
);

CREATE TABLE products (
    id    integer AUTO_INCREMENT PRIMARY KEY,
    name  varchar(100) NOT NULL,
    price decimal(8, 2) NOT NULL,
    tags  set('paper', 'gear', 'waterproof', 'safety', 'boat') NOT NULL
);

CREATE TABLE orders (
    id          bigint AUTO_INCREMENT PRIMARY KEY,
    customer_id integer NOT NULL,
    product_id  integer NOT NULL,
    quantity    integer NOT NULL,
    total       decimal(12, 2) NOT NULL,
    status      enum('placed', 'paid', 'shipped') NOT NULL,
    placed_at   timestamp(6) NOT NULL,
    shipped_at  timestamp(6) NULL,
    FOREIGN KEY (customer_id) REFERENCES customers (id),
    FOREIGN KEY (product_id) REFERENCES products (id),
    INDEX (status, id)
);

INSERT INTO customers
WITH RECURSIVE series (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM series WHERE i < 1000)
SELECT i, concat('Customer ', i), elt(1 + i % 5, 'BR', 'DE', 'IN', 'JP', 'US') FROM series;

INSERT INTO products (name, price, tags) VALUES
    ('Tide table', 4.50, 'paper'),
    ('Dry bag', 19.00, 'gear,waterproof'),
    ('Compass', 32.90, 'gear'),
    ('Life jacket', 79.00, 'gear,safety'),
    ('Oar', 124.99, 'boat');

CREATE PROCEDURE place_orders(n integer)
    INSERT INTO orders (customer_id, product_id, quantity, total, status, placed_at)
    SELECT c.id, p.id, 1 + c.id % 3, (1 + c.id % 3) * p.price, 'placed', now(6)
    FROM customers c JOIN products p ORDER BY rand() LIMIT n;

-- One moment of business: four orders arrive, one is cancelled, and the three oldest of each stage move on.
CREATE PROCEDURE trade() BEGIN
    START TRANSACTION;
    UPDATE orders SET status = 'shipped', shipped_at = now(6) WHERE status = 'paid' ORDER BY id LIMIT 3;
    UPDATE orders SET status = 'paid' WHERE status = 'placed' ORDER BY id LIMIT 3;
    DELETE FROM orders WHERE status = 'placed' ORDER BY id LIMIT 1;
    CALL place_orders(4);
    COMMIT;
END;

-- A month of history to load, and some orders still open. A call places at most 5,000.
CALL place_orders(5000);
CALL place_orders(5000);
CALL place_orders(5000);
CALL place_orders(5000);
SELECT max(id) INTO @newest FROM orders;
UPDATE orders SET status = 'shipped',
    placed_at = now(6) - INTERVAL 1 DAY - INTERVAL (@newest - id) * 2 MINUTE,
    shipped_at = now(6) - INTERVAL (@newest - id) * 2 MINUTE;
CALL place_orders(40);
ANALYZE TABLE customers, products, orders;
