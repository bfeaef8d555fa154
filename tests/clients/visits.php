<?php
// php visits.php PORT COUNT: that many short phpredis clients in a row, which take turns at logins and databases.
// Prints, as JSON, the database that each client was in and who it was to the server, or the server's refusal.

declare(strict_types=1);

[, $port, $count] = $argv;
$seen = [];
for ($turn = 0; $turn < $count; $turn++) {
    $cache = new Redis();
    $cache->connect('127.0.0.1', (int) $port);
    // A client that logs in and selects is followed by one that does neither, and then by one that only logs in.
    if ($turn % 3 === 0) {
        $cache->auth(['shop', 'secret']);
        $cache->select(3);
    } elseif ($turn % 3 === 2) {
        $cache->auth(['blog', 'secret']);
    }
    try {
        $database = $cache->get('database');
        $seen[] = [$database, $cache->rawCommand('ACL', 'WHOAMI')];
    } catch (RedisException $refusal) {
        $seen[] = strtok($refusal->getMessage(), ' ');
    }
    $cache->close();
}
echo json_encode($seen);
