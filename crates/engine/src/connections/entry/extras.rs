//! What few connections have, and so lies outside their three cache lines: for detectors, studies, tiers and verdicts.

use std::any::Any;

use weir_mptcp::{Options, Sequence};
use weir_wire::Segment;
use weir_wire::numbers::tcp::{ACK, RST};

use super::{CAME_CONDEMNED, CHARGED, CONDEMNED, Connection, FOLLOWS_ACKS, HELD, LABELLED, UNDER_STUDY};
use crate::connections::dossier::Dossier;
use crate::connections::entrance::Entrance;
use crate::connections::held::Holding;
use crate::connections::tcp::{after, later};
use crate::docket::Case;
use crate::neighbours::Hop;
use crate::owner::Listing;
use crate::uplinks::Doorstep;
use crate::{Judgement, Side};

#[derive(Default)]
pub struct Extras {
    /// Detectors' data, by cluster.
    data: Vec<(u64, Box<dyn Any + Send>)>,
    /// The clusters that need no more of it.
    finished: Vec<u64>,
    /// How many of the others follow its acknowledgements.
    followers: u32,
    listings: Vec<Listing>,
    hops: Option<Box<[Hop; 2]>>,
    acknowledged: [Option<u32>; 2],
    is_multipath: bool,
    data_acknowledged: [Option<Sequence>; 2],
    holding: Option<Holding>,
    was_held: bool,
    /// If a blind tier has had it, the packets that each side had sent when it came back.
    pub(super) back_at: Option<Box<[u64; 2]>>,
    entrances: [Option<Entrance>; 2],
    dossier: Option<Box<Dossier>>,
    case: Option<Box<Case>>,
    ct_label: Option<Box<u128>>,
    doorsteps: Option<Box<[Option<Doorstep>; 2]>>,
}

impl Connection {
    /// The sequence number up to which a side's data has been acknowledged. It is kept only after
    /// [`Subject::follow_acknowledgements`](crate::security::Subject::follow_acknowledgements).
    #[inline]
    pub fn acknowledged(&self, side: Side) -> Option<u32> {
        self.extras.as_ref()?.acknowledged[side as usize]
    }

    /// The same for a side's Multipath session: the latest such acknowledgement on this subflow.
    pub fn data_acknowledged(&self, side: Side) -> Option<Sequence> {
        self.extras.as_ref()?.data_acknowledged[side as usize]
    }

    pub(crate) fn follow_acknowledgements(&mut self) {
        self.extras.get_or_insert_default().followers += 1;
        self.flags |= FOLLOWS_ACKS;
    }

    pub(in crate::connections) fn follows_acknowledgements(&self) -> bool {
        self.has(FOLLOWS_ACKS)
    }

    pub(crate) fn finish(&mut self, cluster: u64) {
        let extras = self.extras.get_or_insert_default();
        extras.finished.push(cluster);
        extras.followers = extras.followers.saturating_sub(1);
        if extras.followers == 0 {
            self.flags &= !FOLLOWS_ACKS;
        }
    }

    #[inline]
    pub(crate) fn is_finished(&self, cluster: u64) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.finished.contains(&cluster))
    }

    /// Takes note of what a valid segment from `side` acknowledges, if that was ever sent.
    #[inline(always)]
    pub(in crate::connections) fn note_acknowledgement(&mut self, side: Side, segment: &Segment) {
        if self.has(FOLLOWS_ACKS)
            && segment.flags & (ACK | RST) == ACK
            && self.next_seq(side.other()).is_some_and(|sent| !after(segment.ack, sent))
            && let Some(extras) = &mut self.extras
        {
            let known = &mut extras.acknowledged[side.other() as usize];
            *known = Some(known.map_or(segment.ack, |known| later(known, segment.ack)));
            if extras.is_multipath || self.tcp.is_picked_up() {
                let known = &mut extras.data_acknowledged[side.other() as usize];
                *known = Options::of(segment).and_then(|options| options.data_ack).or(*known);
            }
        }
    }

    /// Whether a SYN-ACK has agreed to Multipath TCP.
    pub fn is_multipath(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_multipath)
    }

    pub(in crate::connections) fn note_multipath(&mut self) {
        self.extras.get_or_insert_default().is_multipath = true;
    }

    #[inline(always)]
    pub(crate) fn is_under_study(&self) -> bool {
        self.has(UNDER_STUDY)
    }

    #[inline]
    pub(crate) fn dossier(&self) -> Option<&Dossier> {
        self.extras.as_ref()?.dossier.as_deref()
    }

    /// To be followed by [`Connection::set_dossier`].
    pub(in crate::connections) fn take_dossier(&mut self) -> Option<Box<Dossier>> {
        self.extras.as_mut()?.dossier.take()
    }

    pub(in crate::connections) fn set_dossier(&mut self, dossier: Box<Dossier>) {
        self.flags = self.flags & !UNDER_STUDY | if dossier.is_open() { UNDER_STUDY } else { 0 };
        self.extras.get_or_insert_default().dossier = Some(dossier);
    }

    /// Touches no further cache line if it is zero.
    #[inline(always)]
    pub(crate) fn ct_label(&self) -> u128 {
        self.has(LABELLED).then(|| self.extras.as_ref()?.ct_label.as_deref().copied()).flatten().unwrap_or(0)
    }

    pub(crate) fn set_ct_label(&mut self, label: u128) {
        if label != self.ct_label() {
            self.extras.get_or_insert_default().ct_label = (label != 0).then(|| label.into());
            self.flags = self.flags & !LABELLED | if label == 0 { 0 } else { LABELLED };
            self.forget_shortcuts();
        }
    }

    pub(crate) fn judgement(&self) -> Option<&Judgement> {
        Some(&self.extras.as_ref()?.case.as_ref()?.judgement)
    }

    pub(crate) fn case_mut(&mut self) -> Option<&mut Case> {
        self.extras.as_mut()?.case.as_deref_mut()
    }

    pub(crate) fn set_case(&mut self, case: Case) {
        self.extras.get_or_insert_default().case = Some(Box::new(case));
    }

    #[inline(always)]
    pub(crate) fn is_held(&self) -> bool {
        self.has(HELD)
    }

    #[cold]
    pub(in crate::connections) fn note_entrance(&mut self, side: Side, entrance: Entrance) {
        self.extras.get_or_insert_default().entrances[side as usize].get_or_insert(entrance);
    }

    pub(super) fn entrance(&self, side: Side) -> Option<Entrance> {
        self.extras.as_ref()?.entrances[side as usize]
    }

    pub(super) fn was_held(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.was_held)
    }

    #[inline]
    pub(in crate::connections) fn holding(&self) -> Option<&Holding> {
        self.is_held().then(|| self.extras.as_ref()?.holding.as_ref())?
    }

    pub(in crate::connections) fn holding_mut(&mut self) -> Option<&mut Holding> {
        self.extras.as_mut()?.holding.as_mut()
    }

    pub(in crate::connections) fn set_holding(&mut self, holding: Option<Holding>) {
        self.flags = self.flags & !HELD | if holding.is_some() { HELD } else { 0 };
        let extras = self.extras.get_or_insert_default();
        extras.was_held |= holding.is_some();
        extras.holding = holding;
    }

    #[inline]
    pub(crate) fn data<T: Any>(&mut self, cluster: u64) -> Option<&mut T> {
        self.extras.as_mut()?.data.iter_mut().find(|(key, _)| *key == cluster)?.1.downcast_mut()
    }

    #[inline]
    pub(crate) fn shared_data<T: Any>(&self, cluster: u64) -> Option<&T> {
        self.extras.as_ref()?.data.iter().find(|(key, _)| *key == cluster)?.1.downcast_ref()
    }

    pub(crate) fn set_data(&mut self, cluster: u64, data: Box<dyn Any + Send>) {
        let all = &mut self.extras.get_or_insert_default().data;
        all.retain(|(key, _)| *key != cluster);
        all.reserve_exact(1);
        all.push((cluster, data));
    }

    pub(in crate::connections) fn clear_data(&mut self) {
        self.flags &= !(CONDEMNED | CAME_CONDEMNED | UNDER_STUDY);
        self.forget_shortcuts();
        if let Some(extras) = &mut self.extras {
            (extras.dossier, extras.case, extras.back_at, extras.is_multipath) = (None, None, None, false);
            extras.data.clear();
            extras.finished.clear();
            (extras.followers, extras.acknowledged, extras.data_acknowledged) = (0, [None; 2], [None; 2]);
        }
    }

    /// Where packets for a side are sent.
    #[inline]
    pub(crate) fn hop(&self, side: Side) -> Hop {
        self.extras.as_ref().and_then(|extras| Some(extras.hops.as_ref()?[side as usize])).unwrap_or_default()
    }

    pub(crate) fn set_hop(&mut self, side: Side, hop: Hop) {
        let known = &mut self.extras.get_or_insert_default().hops.get_or_insert_default()[side as usize];
        if std::mem::replace(known, hop).mac != hop.mac {
            self.set_shortcut(side.other(), 0);
        }
    }

    /// They were for other addresses.
    pub(super) fn forget_hops(&mut self) {
        self.extras.iter_mut().for_each(|extras| extras.hops = None);
    }

    pub(crate) fn doorstep(&self, side: Side) -> Option<&Doorstep> {
        self.extras.as_ref()?.doorsteps.as_ref()?[side as usize].as_ref()
    }

    pub(crate) fn set_doorstep(&mut self, side: Side, doorstep: Doorstep) {
        self.extras.get_or_insert_default().doorsteps.get_or_insert_default()[side as usize] = Some(doorstep);
    }

    pub(in crate::connections) fn add_listing(&mut self, listing: Listing) {
        self.extras.get_or_insert_default().listings.push(listing);
    }

    /// Leaves the slot empty, and returns what must be withdrawn from the owners' directory.
    pub(in crate::connections) fn retire(&mut self) -> Vec<Listing> {
        self.flags = 0;
        self.forget_shortcuts();
        self.extras.take().map_or_else(Vec::new, |extras| extras.listings)
    }

    /// A copy that owns nothing.
    pub(in crate::connections) fn copy(&self) -> Self {
        let copy = |extras: &Extras| {
            let dossier = extras.dossier.as_deref().map(Dossier::copy);
            Box::new(Extras {
                finished: extras.finished.clone(),
                hops: extras.hops.clone(),
                dossier,
                ct_label: extras.ct_label.clone(),
                ..Extras::default()
            })
        };
        Self {
            extras: self.extras.as_deref().map(copy),
            flags: self.flags & !(CHARGED[0] | CHARGED[1] | HELD),
            ..*self
        }
    }
}
