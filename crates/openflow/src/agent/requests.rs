//! Which request gets which answer.

use super::{Agent, Device};
use crate::error::{
    BadRequest, FlowModFailed, GroupModFailed, HelloFailed, MeterModFailed, PortModFailed, Refusal, TableModFailed,
};
use crate::message::numbers::{ALL_TABLES, capability, flow, kind};
use crate::message::{Body, Config, Extension, Features, Message, Part, Request};
use crate::printable;

/// The most that the parts of one request may add up to.
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// A request that is being handled.
pub(super) struct Call<'a> {
    /// Where its peer stands among the agent's.
    pub seat: usize,
    pub xid: u32,
    pub request: &'a [u8],
    pub now: u64,
    pub device: &'a mut dyn Device,
}

/// A multipart request of which more is to come.
pub(super) struct Unfinished {
    xid: u32,
    bytes: usize,
    /// None once it has been refused.
    so_far: Option<Request>,
}

impl Agent {
    pub(super) fn answer(&mut self, call: &mut Call) {
        let outcome = Message::decode(call.request).and_then(|message| self.handle(call, message.body));
        // Answering an error with an error might never end.
        if let Some(refusal) = outcome.err().filter(|_| call.request.get(1) != Some(&kind::ERROR)) {
            self.peers[call.seat].refuse(call.xid, call.request, &refusal);
        }
    }

    pub(super) fn reply(&mut self, call: &Call, body: impl Into<Body>) -> Result<(), Refusal> {
        Message::new(call.xid, body).encode(self.peers[call.seat].buffer())
    }

    fn handle(&mut self, call: &mut Call, body: Body) -> Result<(), Refusal> {
        let peer = &mut self.peers[call.seat];
        let reply = match body {
            Body::Hello(_) | Body::EchoReply(_) => return Ok(()),
            Body::Error(error) => {
                if error.code == Refusal::from(HelloFailed::Incompatible).code {
                    let text = String::from_utf8_lossy(&error.data[..error.data.len().min(200)]);
                    peer.ending = Some(format!("the peer does not accept OpenFlow 1.3: {}", printable(&text)));
                }
                return Ok(());
            }
            Body::EchoRequest(data) => Body::EchoReply(data),
            Body::FeaturesRequest => Body::FeaturesReply(self.features()),
            Body::GetConfigRequest => Body::GetConfigReply(Config { flags: 0, miss_send_len: peer.miss_send_len }),
            Body::SetConfig(config) => return peer.configure(&config),
            Body::GetAsyncRequest => Body::GetAsyncReply(peer.async_config()),
            Body::SetAsync(config) => {
                peer.async_config = Some(config);
                return Ok(());
            }
            Body::RoleRequest(role) => Body::RoleReply(self.change_role(call, role)?),
            Body::BarrierRequest => {
                self.flush(call.now, call.device);
                self.settle(call.device);
                Body::BarrierReply
            }
            Body::QueueConfigRequest(port) => Body::QueueConfigReply(self.queue_config(call, port.id)?),
            Body::MultipartRequest(part) => {
                return self.gather(call, part)?.map_or(Ok(()), |request| self.statistics(call, request));
            }
            Body::Experimenter(message) => return self.extension(call, message.extension()?),
            change => return self.change(call, change),
        };
        self.reply(call, reply)
    }

    fn change(&mut self, call: &mut Call, body: Body) -> Result<(), Refusal> {
        match body {
            Body::FlowMod(change) => {
                self.may_change(call, FlowModFailed::Eperm)?;
                // The only command that can fail after it has changed something.
                let is_atomic = change.command == flow::MODIFY;
                self.edit(call.now, is_atomic, |edit| edit.flow(&change))
            }
            Body::GroupMod(change) => {
                self.may_change(call, GroupModFailed::Eperm)?;
                self.edit(call.now, false, |edit| edit.group(change))
            }
            Body::MeterMod(change) => {
                self.may_change(call, MeterModFailed::Unknown)?;
                self.edit(call.now, false, |edit| edit.meter(&change))
            }
            Body::PortMod(change) => {
                self.may_change(call, PortModFailed::Eperm)?;
                self.flush(call.now, call.device);
                let outcome = super::ports::modify(&change, call.device);
                self.after_port_mods(call);
                outcome.map(drop)
            }
            Body::TableMod(change) => {
                self.may_change(call, TableModFailed::Eperm)?;
                // OpenFlow 1.3 keeps the lowest two bits for earlier versions, and gives them no meaning.
                if change.config > 3 { Err(TableModFailed::BadConfig.into()) } else { Ok(()) }
            }
            Body::PacketOut(packet) => {
                self.may_change(call, BadRequest::Eperm)?;
                let packet = self.edit(call.now, false, |edit| edit.packet(packet))?;
                self.send_packet(call, packet);
                Ok(())
            }
            _ => Err(BadRequest::BadType.because("only a switch sends such a message")),
        }
    }

    fn extension(&mut self, call: &mut Call, extension: Extension) -> Result<(), Refusal> {
        let peer = &mut self.peers[call.seat];
        match extension {
            Extension::BundleControl(control) => self.control_bundle(call, &control),
            Extension::BundleAdd(add) => self.add_to_bundle(call, &add),
            Extension::SetPacketInFormat(format) => peer.set_packet_in_format(format),
            Extension::SetControllerId(controller) => {
                peer.controller_id = controller.id;
                Ok(())
            }
            Extension::Subscribe(subscription) => peer.subscribe(subscription),
            Extension::Note(piece) => self.take_note(call, piece),
            Extension::RoleStatus(_) | Extension::PacketIn2(_) | Extension::Alert(_) | Extension::Detail(_) => {
                Err(BadRequest::BadExpType.because("only a switch sends such a message"))
            }
        }
    }

    /// The whole request, if this is its last part. A peer has one unfinished request at a time, and whole ones may
    /// come between its parts.
    fn gather(&mut self, call: &Call, Part { more, body }: Part<Request>) -> Result<Option<Request>, Refusal> {
        let peer = &mut self.peers[call.seat];
        let Some(Unfinished { xid, bytes, so_far }) = peer.unfinished.take_if(|it| it.xid == call.xid) else {
            if !more {
                return Ok(Some(body));
            }
            let first = Unfinished { xid: call.xid, bytes: call.request.len(), so_far: Some(body) };
            if let Some(Unfinished { xid, so_far: Some(_), .. }) = peer.unfinished.replace(first) {
                peer.refuse(xid, &[], &BadRequest::MultipartBufferOverflow.because("another request has begun"));
            }
            return Ok(None);
        };
        let bytes = bytes.saturating_add(call.request.len());
        let joined = match (so_far, body) {
            (None, _) => Ok(None),
            _ if bytes > MAX_REQUEST_BYTES => Err(BadRequest::MultipartBufferOverflow.into()),
            (Some(Request::TableFeatures(mut tables)), Request::TableFeatures(further)) => {
                tables.extend(further);
                Ok(Some(Request::TableFeatures(tables)))
            }
            (Some(first), next) if first == next => Ok(Some(first)),
            _ => Err(BadRequest::BadMultipart.because("the parts of the request do not belong together")),
        };
        if !more {
            return joined;
        }
        let (so_far, outcome) = joined.map_or_else(|refusal| (None, Err(refusal)), |so_far| (so_far, Ok(None)));
        peer.unfinished = Some(Unfinished { xid, bytes, so_far });
        outcome
    }

    fn features(&self) -> Features {
        use capability::*;
        let capabilities = FLOW_STATS | TABLE_STATS | PORT_STATS | GROUP_STATS | QUEUE_STATS;
        Features { dpid: self.settings.dpid, buffers: 0, tables: ALL_TABLES, auxiliary_id: 0, capabilities }
    }
}
