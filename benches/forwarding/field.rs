//! Servers that take turns, and the figures that come of it.

use std::time::Duration;

use anyhow::Context;
use tamis_load::drive::{Outcome, Pace, Plan};
use tamis_load::score::{TURNS, median};

use crate::Args;
use crate::servers::{Contender, Product, Waiting};

/// A figure for each of [`Product::ALL`] that took part.
#[derive(Clone, Copy)]
pub struct Figures(pub [Option<f64>; Product::ALL.len()]);

impl Figures {
    pub const NONE: Self = Self([None; _]);

    /// Tamis's alone.
    pub fn ours(figure: f64) -> Self {
        let mut figures = Self::NONE;
        figures.0[Product::Tamis as usize] = Some(figure);
        figures
    }

    pub fn of(self, product: Product) -> Option<f64> {
        self.0[product as usize]
    }

    /// For each product, its median in some rounds.
    pub fn medians(rounds: impl Iterator<Item = Self> + Clone) -> Self {
        Self(
            Product::ALL.map(|product| {
                rounds.clone().map(|it| it.of(product)).collect::<Option<Vec<_>>>().map(median)
            }),
        )
    }
}

/// Lets two things that are measured warm up and then take turns, and gives the medians of each.
pub fn alternate(
    turn: Duration,
    mut sides: [&mut dyn FnMut(Duration) -> anyhow::Result<[f64; 2]>; 2],
) -> anyhow::Result<[[f64; 2]; 2]> {
    let mut round = |duration| anyhow::Ok([sides[0](duration)?, sides[1](duration)?]);
    round(turn / 2)?;
    let rounds = (0..TURNS).map(|_| round(turn)).collect::<Result<Vec<_>, _>>()?;
    Ok([0, 1].map(|side| [0, 1].map(|nth| median(rounds.iter().map(|round| round[side][nth])))))
}

/// The servers of one row.
pub struct Field<'a>(pub [Option<Contender<'a>>; Product::ALL.len()]);

impl<'a> Field<'a> {
    pub fn start(
        products: &[Product],
        waiting: Waiting,
        plan: &'a Plan,
        args: &Args,
    ) -> anyhow::Result<Self> {
        let mut field = Self([const { None }; _]);
        for &product in products {
            field.0[product as usize] = Contender::start(product, waiting, plan, args)?;
        }
        Ok(field)
    }

    /// Gives each server a turn in which it measures `N` things.
    pub fn round<const N: usize>(
        &mut self,
        mut measure: impl FnMut(&mut Contender<'a>) -> anyhow::Result<[f64; N]>,
    ) -> anyhow::Result<[Figures; N]> {
        let mut all = [Figures::NONE; N];
        for (product, contender) in Product::ALL.into_iter().zip(&mut self.0) {
            if let Some(contender) = contender {
                let measured = measure(contender).context(product.name())?;
                (0..N).for_each(|nth| all[nth].0[product as usize] = Some(measured[nth]));
            }
        }
        Ok(all)
    }

    /// Warms up, lets the servers take turns, and gives the median of what `measure` makes of each.
    pub fn medians<const N: usize>(
        &mut self,
        turn: Duration,
        [events, churn]: [Pace; 2],
        measure: impl Fn(&Outcome, Duration) -> [f64; N],
    ) -> anyhow::Result<[Figures; N]> {
        let mut round = |duration| {
            self.round(|contender| {
                contender.turn(duration, events, churn).map(|(outcome, cpu)| measure(&outcome, cpu))
            })
        };
        round(turn / 2)?;
        let rounds = (0..TURNS).map(|_| round(turn)).collect::<Result<Vec<_>, _>>()?;
        Ok(std::array::from_fn(|nth| Figures::medians(rounds.iter().map(move |round| round[nth]))))
    }
}
