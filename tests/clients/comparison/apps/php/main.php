<?php
// php main.php: the cache-aside application in PHP. application.py describes its input and output.
// As under PHP-FPM, workers are forked beforehand, and an idle one takes the next request.

declare(strict_types=1);

require __DIR__ . '/Request.php';

/** Enough for 300 requests a second that each wait and then load for a second. */
const WORKERS = 400;

function say(mixed $message): void
{
    // One short write, so the lines of different workers do not mix.
    fwrite(STDOUT, json_encode($message) . "\n");
}

/** @param resource $queue */
function work(array $plan, $queue): never
{
    while ($message = stream_socket_recvfrom($queue, 4096)) {
        [$read, $zero] = json_decode($message, true);
        say((new Request($plan, $zero))->serve($read));
    }
    // PHP's orderly exit takes milliseconds, and hundreds at once would delay the requests that are still running.
    posix_kill(posix_getpid(), SIGKILL);
    exit;
}

while ($line = fgets(STDIN)) {
    $plan = json_decode($line, true);
    [$sender, $queue] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_SEQPACKET, 0);
    for ($worker = 0; $worker < WORKERS; $worker++) {
        if (pcntl_fork() === 0) {
            fclose($sender);
            work($plan, $queue);
        }
    }
    say('ready');

    $zero = (float) fgets(STDIN);
    foreach ($plan['reads'] as $read) {
        usleep(max(0, (int) (($zero + $read['due'] - microtime(true)) * 1e6)));
        fwrite($sender, json_encode([$read, $zero]));
    }
    // Idle workers end when the queue closes. The pause keeps that away from the last reads.
    usleep(100_000);
    fclose($sender);
    while (pcntl_wait($status) > 0);
    say('closed');
}
