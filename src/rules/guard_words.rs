//! Words in a key that mark a lock, a login, a one-time code or a limit.
//!
//! Extending such a key is a security fault, and frameworks keep them under the same prefix as cache
//! entries. A word ends at a byte that is no letter or digit, or at a change of case as in `accessToken`.

/// The longest spelling below.
const LONGEST: usize = 16;

/// Shorter words count only between separators, since a random identifier often holds one in mixed case.
const SHORTEST_IN_MIXED_CASE: usize = 3;

macro_rules! guard_words {
    ($($variant:ident $name:literal: $spellings:pat,)+) => {
        enum Word { $($variant,)+ }

        const NAMES: &[&str] = &[$($name,)+];

        /// The guard word that `word` spells, alone or with the word before it. Both are in lower case.
        #[inline]
        fn spelled(before: &[u8], word: &[u8]) -> Option<Word> {
            match (before, word) {
                $($spellings => Some(Word::$variant),)+
                _ => None,
            }
        }
    };
}

guard_words! {
    Lock "lock": (_, b"lock" | b"locks" | b"redlock" | b"shedlock" | b"lockkey" | b"lockfile" | b"lockfiles"
        | b"locked" | b"locking"),
    Mutex "mutex": (_, b"mutex" | b"mutexes"),
    Semaphore "semaphore": (_, b"semaphore" | b"semaphores"),
    Lease "lease": (_, b"lease" | b"leases"),
    Leader "leader": (_, b"leader" | b"leadership"),
    Heartbeat "heartbeat": (_, b"heartbeat"),
    Idempotency "idempotency": (_, b"idempotency" | b"idempotent" | b"idempotencykey"),
    Dedup "dedup": (_, b"dedup" | b"dedupe" | b"deduplication" | b"debounce" | b"uniquejobs")
        | (b"unique", b"job" | b"jobs") | (b"queue", b"overlap"),
    Session "session": (_, b"sess" | b"session" | b"sessions" | b"sessionid" | b"sessid" | b"sessionkey"
        | b"jsessionid" | b"phpsessid" | b"usersession"),
    Auth "auth": (_, b"auth" | b"oauth" | b"oauth2" | b"oidc" | b"login" | b"logins" | b"jwt"),
    Token "token": (_, b"token" | b"tokens" | b"accesstoken" | b"refreshtoken" | b"authtoken" | b"apitoken"),
    Csrf "csrf": (_, b"csrf" | b"xsrf" | b"csrftoken" | b"xsrftoken"),
    Nonce "nonce": (_, b"nonce" | b"nonces"),
    Otp "otp": (_, b"otp" | b"totp" | b"hotp" | b"mfa" | b"2fa" | b"otpcode") | (b"sms" | b"magic", b"code" | b"link"),
    Verification "verification": (_, b"verification" | b"verify"),
    Captcha "captcha": (_, b"captcha" | b"captchas" | b"recaptcha"),
    Password "password": (_, b"password" | b"passwords" | b"passwd" | b"passwordreset" | b"pwd"),
    Lockout "lockout": (_, b"lockout" | b"lockouts" | b"attempts" | b"bruteforce" | b"axes" | b"defender"),
    Denylist "denylist": (_, b"denylist" | b"blocklist" | b"blacklist" | b"revoked"),
    Throttle "throttle": (_, b"throttle" | b"throttled" | b"throttler" | b"throttling" | b"cooldown"
        | b"flood" | b"floodcontrol"),
    RateLimit "ratelimit": (_, b"ratelimit" | b"ratelimits" | b"ratelimiter" | b"ratelimiting" | b"limiter" | b"rl"
        | b"rlflx" | b"quota") | (b"rate", b"limit" | b"limits" | b"limiting"),
    RackAttack "rack::attack": (b"rack", b"attack"),
    Timer "timer": (_, b"timer"),
}

/// A set of guard words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GuardWords(u32);

impl GuardWords {
    /// The guard words that `text` holds.
    pub fn of(text: &[u8]) -> Self {
        let mut scan = Scan::default();
        for run in text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|run| !run.is_empty()) {
            scan.word(run);
            if run.iter().any(u8::is_ascii_uppercase) {
                scan.mixed_case(run);
            }
        }
        scan.found
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn first(self) -> Option<&'static str> {
        NAMES.get(self.0.trailing_zeros() as usize).copied()
    }
}

#[derive(Default)]
struct Scan {
    found: GuardWords,
    /// The last word in lower case, and its length.
    before: ([u8; LONGEST], usize),
}

impl Scan {
    #[inline]
    fn word(&mut self, word: &[u8]) {
        let (before, before_len) = std::mem::take(&mut self.before);
        // Most words that start with a digit are identifiers.
        if word.len() <= LONGEST && (!word[0].is_ascii_digit() || word.len() == "2fa".len()) {
            let (lower, len) = &mut self.before;
            lower.iter_mut().zip(word).for_each(|(to, from)| *to = from.to_ascii_lowercase());
            *len = word.len();
            self.found.0 |= spelled(&before[..before_len], &lower[..*len]).map_or(0, |word| 1 << word as u32);
        }
    }

    /// Splits `CSRFTokenId` into `CSRF`, `Token` and `Id`.
    fn mixed_case(&mut self, run: &[u8]) {
        let begins_word = |&at: &usize| {
            run[at].is_ascii_uppercase()
                && (!run[at - 1].is_ascii_uppercase() || run.get(at + 1).is_some_and(u8::is_ascii_lowercase))
        };
        let mut start = 0;
        for end in (1..run.len()).filter(begins_word).chain([run.len()]) {
            if end - start >= SHORTEST_IN_MIXED_CASE {
                self.word(&run[start..end]);
            }
            start = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_logins_codes_locks_and_limits_are_guarded() {
        let keys = "access_token:1 accessToken:1 userSession:1 orderLock:1 sessionid:1 csrftoken:1 totp:1 lockout:1 \
                    rlflx:1 captcha_codes:1 password_reset:1 idempotency:1 leader:1 CSRFToken a~LoCk rateLimit:1 \
                    rate-limit:1 rack::attack:1 PHPREDIS_SESSION:1 laravel_unique_job:1 :1:axes-9f login_attempts:1 \
                    user:7:2FA lockfiles/a1 zc:k:e_LOCKED_9 locked:1 flood:user.failed_login_ip pwd_err_cnt:admin";
        for key in keys.split_whitespace() {
            assert!(GuardWords::of(key.as_bytes()).first().is_some(), "{key}");
        }
    }

    #[test]
    fn ordinary_words_are_not() {
        for key in
            "block:1 blocked:1 clock:1 author:1 blockHeight tokenizer leaderboard:1 release:2 limit:3 rate:4 aRlB9"
                .split(' ')
        {
            assert_eq!(GuardWords::of(key.as_bytes()).first(), None, "{key}");
        }
    }
}
