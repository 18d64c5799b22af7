//! The connection between a controller and a switch.

use weir_openflow::agent::{PeerId, PeerKind};
use weir_openflow::error::{BadRequest, ONF, Refusal};
use weir_openflow::flow::{BASIC, Instruction, WireAction};
use weir_openflow::message::{Body, ErrorMessage, Message, Name, Part, Reply, frame};

use super::{Emulated, Make};
use crate::{Caller, Controller, SessionId};

pub struct Line {
    pub session: SessionId,
    pub peer: PeerId,
    /// Nothing passes, either way.
    pub is_stalled: bool,
    /// All that the controller has sent, but for echoes. Messages in bundles stand for themselves.
    pub sent: Vec<Body>,
    unread: Vec<u8>,
}

impl Line {
    pub fn open(controller: &mut Controller, switch: &mut Emulated, caller: Caller, now: u64) -> Self {
        let (session, peer) = (controller.connect(caller, now), switch.agent.connect(PeerKind::Controller, now));
        Self { session, peer, is_stalled: false, sent: Vec::new(), unread: Vec::new() }
    }

    /// True if anything has passed.
    pub fn carry(&mut self, controller: &mut Controller, switch: &mut Emulated, now: u64) -> bool {
        if self.is_stalled {
            return false;
        }
        let requests = controller.output(self.session).to_vec();
        controller.written(self.session, requests.len());
        for (bytes, message) in messages(&requests) {
            if switch.make == Make::StockWithoutBundles && matches!(message.body, Body::Experimenter(_)) {
                self.take_answers(switch);
                let error = ErrorMessage { code: Refusal::from(BadRequest::BadExperimenter).code, data: bytes.into() };
                Message::new(message.xid, Body::Error(error)).encode(&mut self.unread).unwrap();
            } else {
                assert_eq!(switch.agent.receive(self.peer, bytes, now, &mut switch.device), bytes.len());
            }
            self.note(message.body, switch.make);
        }
        switch.advance(now);
        self.take_answers(switch);
        let taken = controller.receive(self.session, &self.unread, now);
        self.unread.drain(..taken);
        !requests.is_empty() || taken > 0
    }

    fn take_answers(&mut self, switch: &mut Emulated) {
        let answers = switch.agent.output(self.peer).to_vec();
        switch.agent.written(self.peer, answers.len());
        for (_, mut message) in messages(&answers) {
            if let Body::MultipartReply(Part { body: Reply::Description(description), .. }) = &mut message.body
                && switch.make != Make::Weir
            {
                description.maker = Name::new("another");
            }
            message.encode(&mut self.unread).unwrap();
        }
    }

    fn note(&mut self, body: Body, make: Make) {
        match body {
            Body::EchoRequest(_) | Body::EchoReply(_) => {}
            Body::Experimenter(message) if (message.id, message.kind) == (ONF, 2301) => {
                self.note(Message::decode(&message.data[8..]).unwrap().body, make);
            }
            body => {
                assert!(make == Make::Weir || is_standard(&body), "a stock switch was sent {body:?}");
                self.sent.push(body);
            }
        }
    }
}

fn messages(mut stream: &[u8]) -> impl Iterator<Item = (&[u8], Message)> {
    std::iter::from_fn(move || {
        let bytes = stream.split_off(..frame(stream).unwrap()?.len())?;
        Some((bytes, Message::decode(bytes).unwrap()))
    })
}

fn is_standard(body: &Body) -> bool {
    let are_standard = |actions: &[WireAction]| {
        actions.iter().all(|action| match action {
            WireAction::SetField(field) => field.class == BASIC && field.mask.is_none(),
            _ => !matches!(action, WireAction::Nicira(_) | WireAction::Text(_) | WireAction::Experimenter { .. }),
        })
    };
    match body {
        Body::FlowMod(flow) => {
            let is_standard = |instruction: &Instruction| match instruction {
                Instruction::ApplyActions(actions) | Instruction::WriteActions(actions) => are_standard(actions),
                _ => true,
            };
            flow.matches.0.iter().all(|field| field.class == BASIC) && flow.instructions.iter().all(is_standard)
        }
        Body::GroupMod(group) => group.buckets.iter().all(|bucket| are_standard(&bucket.actions)),
        Body::PacketOut(packet) => are_standard(&packet.actions),
        Body::Experimenter(message) => message.id == ONF,
        _ => true,
    }
}
