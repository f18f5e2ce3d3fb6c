//! Stands in for the socket on which hooks ask. It closes with the process that listens.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use super::disk::Room;
use super::world::World;
use crate::watch::socket::Reply;
use crate::watch::{FromHook, HookId, JobRequest, Judgement};

const MAX_SILENCE: u64 = 2;

pub(super) type Listener = Rc<RefCell<Socket>>;
pub(super) type Address = Weak<RefCell<Socket>>;

#[derive(Default)]
pub(super) struct Socket {
    lines: Vec<Rc<RefCell<Line>>>,
}

struct Line {
    id: HookId,
    /// Until it has been read.
    request: Option<JobRequest>,
    reply: Option<Reply>,
    heard_at: u64,
}

/// The hook's end.
pub(super) struct Connection(Rc<RefCell<Line>>);

impl World {
    /// `None` while another process listens, or nothing can be made in /run.
    pub(super) fn listen(&mut self) -> Option<Listener> {
        let can_bind = self.disk.run.get() == Room::Free && !self.disk.is_exhausted.get();
        let listener =
            (can_bind && self.jobs.socket.strong_count() == 0).then(Listener::default)?;
        self.jobs.socket = Rc::downgrade(&listener);
        Some(listener)
    }

    pub(super) fn connect(&mut self, request: &JobRequest) -> Option<Connection> {
        let socket = self.jobs.socket.upgrade().filter(|_| !self.disk.is_exhausted.get())?;
        self.jobs.connections += 1;
        let (id, request) = (self.jobs.connections, Some(request.clone()));
        let line = Rc::new(RefCell::new(Line { id, request, reply: None, heard_at: self.now }));
        socket.borrow_mut().lines.push(line.clone());
        Some(Connection(line))
    }
}

impl Socket {
    pub(super) fn hooks(&self) -> Vec<HookId> {
        self.lines.iter().map(|line| line.borrow().id).collect()
    }

    pub(super) fn receive(&mut self, now: u64) -> Vec<FromHook> {
        let mut news = Vec::new();
        self.lines.retain(|shared| {
            let (mut line, is_open) = (shared.borrow_mut(), Rc::strong_count(shared) > 1);
            line.heard_at = now;
            news.extend(match is_open {
                true => line.request.take().map(|own| FromHook::Request(line.id, Box::new(own))),
                false => Some(FromHook::Gone(line.id)),
            });
            is_open
        });
        news
    }

    pub(super) fn answer(&mut self, id: HookId, judgement: Option<&Judgement>) {
        if let Some(at) = self.lines.iter().position(|line| line.borrow().id == id) {
            let reply = judgement.cloned().map_or(Reply::NotServed, Reply::Judged);
            self.lines.remove(at).borrow_mut().reply = Some(reply);
        }
    }
}

impl Connection {
    /// `None` while it is being served.
    pub(super) fn reply(&self, now: u64) -> Option<Reply> {
        let mut line = self.0.borrow_mut();
        line.reply
            .take()
            .or((Rc::strong_count(&self.0) == 1).then_some(Reply::Nobody))
            .or((now >= line.heard_at + MAX_SILENCE).then_some(Reply::NotServed))
    }
}
