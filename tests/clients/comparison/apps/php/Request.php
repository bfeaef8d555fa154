<?php
// One cache-aside request on phpredis, with a connection of its own.

declare(strict_types=1);

final class DatabaseError extends Exception
{
}

final class Request
{
    private const NO_ROW = 0;
    /** What WordPress's redis-cache sets. */
    private const READ_TIMEOUT = 1.0;

    private Redis $cache;
    private array $loads = [];

    public function __construct(private array $plan, private float $zero)
    {
        $this->cache = new Redis();
    }

    public function serve(array $read): array
    {
        try {
            $this->cache->connect('127.0.0.1', $this->plan['ports'][$read['instance']], 0, null, 0, self::READ_TIMEOUT);
            $outcome = ['version' => $this->fetch($read['key'], $read['inner'])];
        } catch (DatabaseError) {
            $outcome = ['error' => 'database'];
        } catch (RedisException $error) {
            $outcome = ['error' => "RedisException: {$error->getMessage()}"];
        }
        return $outcome + ['id' => $read['id'], 'loads' => $this->loads, 'ended' => $this->now()];
    }

    private function fetch(string $key, ?string $inner): int
    {
        $cached = $this->cache->get($key);
        $this->raiseErrorReply();
        if ($cached !== false) {
            return (int) $cached;
        }
        if ($inner !== null) {
            $this->fetch($inner, null);
        }
        $version = $this->load($key);
        if ($version !== self::NO_ROW) {
            $this->cache->psetex($key, $this->plan['ttl_ms'], (string) $version);
            $this->raiseErrorReply();
        }
        return $version;
    }

    /** phpredis returns false for some error replies, as it does for a miss. */
    private function raiseErrorReply(): void
    {
        if (($error = $this->cache->getLastError()) !== null) {
            throw new RedisException($error);
        }
    }

    private function load(string $key): int
    {
        $began = $this->now();
        $row = $this->plan['rows'][$key][0];
        foreach ($this->plan['rows'][$key] as $state) {
            if ($state['since'] <= $began) {
                $row = $state;
            }
        }
        usleep((int) ($row['load_time'] * 1e6));
        $this->loads[] = ['key' => $key, 'began' => $began, 'ended' => $this->now()];
        if ($row['fails']) {
            throw new DatabaseError();
        }
        return $row['version'];
    }

    private function now(): float
    {
        return microtime(true) - $this->zero;
    }
}
