//! The audit's promises, on seeded sales through the real headers, claims and logs.

use rand::SeedableRng;
use rand::rngs::StdRng;
use tamis_paid::{Audit, Log, Verdict};
use tamis_seal::call::Network;
use tamis_seal::{Header, KeyId, Secret, Wallet};

use crate::TYPE;

const TRIALS: usize = 200;
const KEYS: usize = 4;
const READERS: usize = 16;
const SOLD: u64 = (KEYS * READERS) as u64;

#[test]
fn the_estimate_is_unbiased_and_the_interval_covers() {
    let (directory, rng) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(9));
    let network = Network::new(Secret::random(rng));
    let [publisher, readers @ ..] =
        [(); 1 + READERS].map(|()| Wallet::new(Secret::random(rng), network.key()));
    let mut log = Log::open(&directory.path().join("audit.log"), TYPE, 4, 3).unwrap();
    let audits = [(); TRIALS].map(|()| {
        let (before, mut forwarded) = (log.requests(), vec![]);
        for _ in 0..KEYS {
            let key = KeyId::random(rng);
            let slots = network.slots(publisher.public_key(), key, 3);
            let (header, _) =
                Header::issue(&publisher, (TYPE, log.series()), key, slots.clone(), 1, rng).unwrap();
            let claims = readers.iter().map(|reader| reader.claim(&header, rng).unwrap());
            forwarded.extend(claims.filter(|claim| slots.iter().all(|slot| slot.tag != claim.tag)));
        }
        log.answer(&publisher, &forwarded).unwrap();
        Audit::new(log.requests() - before, 4, 3, SOLD).unwrap()
    });
    // One estimate has a variance of 3 × SOLD.
    let mean = audits.iter().map(|audit| audit.estimate).sum::<f64>() / TRIALS as f64;
    assert!((mean - SOLD as f64).abs() < 3.0 * (3.0 * SOLD as f64 / TRIALS as f64).sqrt(), "{mean}");
    // With a true coverage of 95%, more than 19 misses in 200 have a chance of 0.3%.
    let missed =
        audits.iter().filter(|audit| !(audit.interval[0]..=audit.interval[1]).contains(&SOLD)).count();
    assert!((1..=19).contains(&missed), "{missed}");
    assert!(audits.iter().filter(|audit| audit.verdict == Verdict::UnderReported).count() <= 2);
}

#[test]
fn summed_over_every_outcome_coverage_and_false_alarms_are_as_stated() {
    for (sold, slots, network_slots) in [(20, 2, 1), (200, 16, 12), (400, 16, 15)] {
        let odds = f64::from(slots - network_slots) / f64::from(network_slots);
        let (mut chance, mut covered, mut accused) = ((1.0 + odds).powi(-(sold as i32)), 0.0, 0.0);
        for requests in 0..=sold {
            let Audit { interval: [low, high], verdict, .. } =
                Audit::new(requests, slots, network_slots, sold).unwrap();
            covered += if (low..=high).contains(&sold) { chance } else { 0.0 };
            accused += if verdict == Verdict::UnderReported { chance } else { 0.0 };
            chance *= odds * (sold - requests) as f64 / (requests + 1) as f64;
        }
        assert!((0.95..0.98).contains(&covered), "{covered} of {sold}");
        assert!((0.0001..=0.001).contains(&accused), "{accused} of {sold}");
    }
}

#[test]
fn a_sixteenth_of_the_slots_needs_about_5800_sales_for_ten_percent() {
    let Audit { estimate, interval: [low, high], least_passing, .. } = Audit::new(362, 16, 15, 0).unwrap();
    assert_eq!(estimate, 5792.0);
    assert!((0.098..0.103).contains(&((high - low) as f64 / 2.0 / estimate)), "{low} to {high}");
    let verdict = |reported| Audit::new(362, 16, 15, reported).unwrap().verdict;
    assert_eq!(
        [least_passing - 1, least_passing, u64::MAX].map(verdict),
        [Verdict::UnderReported, Verdict::Consistent, Verdict::OverReported]
    );
}

#[test]
fn no_requests_prove_nothing_and_all_of_them_prove_everything() {
    let silent = Audit::new(0, 16, 12, 0).unwrap();
    assert_eq!(
        (silent.verdict, silent.smallest_fraud, silent.interval),
        (Verdict::Consistent, None, [0, 12])
    );
    let exact = Audit::new(100, 1, 0, 99).unwrap();
    assert_eq!((exact.verdict, exact.interval), (Verdict::UnderReported, [100, 100]));
    assert!(Audit::new(1, 4, 4, 1).is_err());
}
